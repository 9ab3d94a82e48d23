"""Export of a model to ONNX."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from racegan.imaging.align import resize_pixels
from racegan.imaging.files import read_image
from racegan.imaging.srgb import SRGBImage
from racegan.imaging.tensors import to_tensor
from racegan.inference import defaults
from racegan.inference.demo import list_average_faces
from racegan.inference.tracing import serialize_program, trace_module
from racegan.inference.translator import Translator, resolve_translator
from racegan.models.generator import DECLINE_REASONS, Generator
from racegan.models.style import LATENT_SIZE
from racegan.utils.errors import RaceGANError, require_extra
from racegan.utils.onnx_runtime import import_onnxruntime
from racegan.utils.storage import PathLike, write_atomically

FORMAT_VERSION = 2
INPUT_NAMES = ("pictures", "target", "latent", "strength")
OUTPUT_NAMES = ("translated", "declined")
MIN_SIZE, MAX_SIZE = 32, 4096
TOLERANCE = 1 / 255


def export(
    out: PathLike,
    *,
    model: Translator | PathLike | None = None,
    size: int = defaults.EXPORT_SIZE,
    overwrite: bool = False,
) -> Path:
    """Write a model as an ONNX graph that translates batches of aligned crops. Needs the ``onnx`` extra.

    The graph's inputs are ``pictures`` of shape ``(N, 3, size, size)`` in [0, 1], ``target`` ``(N,)``, ``latent``
    ``(N, 16)`` and ``strength`` ``(N,)``. Its output ``translated`` has the shape of ``pictures``. Its boolean output
    ``declined`` has a column for each reason to decline a crop, which the metadata lists under ``decline_reasons``.

    Args:
        out: The output path, ending in ``.onnx``.
        model: A translator, or a model to load. ``None`` selects the default bundled model.
        size: Height and width of the crops, from 32 to 4096.
        overwrite: Whether to replace an existing file.

    Returns:
        The output path.

    Raises:
        RaceGANError: If an argument is invalid, ``out`` exists, or the graph's output differs from the model's.

    Example:
        >>> racegan.export("model.onnx", size=224)
        PosixPath('model.onnx')
    """
    onnxruntime = import_onnxruntime()
    with require_extra("onnx"):
        import onnx
        import onnxscript  # noqa: F401 (the exporter needs it)
    output_path = Path(out)
    if output_path.suffix.lower() != ".onnx":
        raise RaceGANError(f"`out` must end in .onnx, got {output_path.name!r}.")
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise RaceGANError(f"`size` must be from {MIN_SIZE} to {MAX_SIZE}, got {size}.")
    if output_path.exists() and not overwrite:
        raise RaceGANError(f"{output_path} exists. Choose another `out`, or set `overwrite`.")
    translator = resolve_translator(model, "cpu")
    inputs = _create_example_inputs(size, translator.image_device)
    dynamic_shapes = [{0: "batch"}] * len(INPUT_NAMES)
    program = trace_module(
        _ExportedModule(translator.generator).eval(), inputs, dynamic_shapes, INPUT_NAMES, OUTPUT_NAMES
    )
    model_proto = serialize_program(program)
    metadata = {
        "domains": json.dumps(translator.domains),
        "decline_reasons": json.dumps(DECLINE_REASONS),
        "model": translator.model.hash,
        "format": str(FORMAT_VERSION),
        "notice": "Outputs are synthetic. Mark them as such.",
    }
    onnx.helper.set_model_props(model_proto, metadata)
    serialized = model_proto.SerializeToString()

    # Some releases of the exporter write a graph that runs but computes wrong values.
    session = onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])
    actual, _ = session.run(None, {name: value.cpu().numpy() for name, value in zip(INPUT_NAMES, inputs, strict=True)})
    expected = translator.generator(*inputs).detach().cpu().numpy()
    if not abs(actual - expected).max() <= TOLERANCE:
        raise RaceGANError("The exported graph does not match the model, so it was not written. Upgrade onnxscript.")
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_bytes(serialized)
    return output_path


class _ExportedModule(nn.Module):
    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, crops: Tensor, target: Tensor, latent: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
        return self.generator.translate_crops(crops, target, latent, strength)


def _create_example_inputs(size: int, device: torch.device) -> list[Tensor]:
    portrait = SRGBImage(read_image(list_average_faces()[0])).pixels
    crop = resize_pixels(portrait[100:310, 70:280], size, size)
    inputs = to_tensor([crop] * 2), torch.arange(2), torch.zeros(2, LATENT_SIZE), torch.ones(2)
    return [tensor.to(device) for tensor in inputs]
