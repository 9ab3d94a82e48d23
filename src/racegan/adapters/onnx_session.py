"""An ONNX Runtime session that takes PIL images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from racegan.adapters.preprocessing import (
    OnnxInput,
    describe_preprocessing,
    has_normalization,
    preprocess_image,
    validate_input_spec,
)
from racegan.utils.downloads import catch_download_errors
from racegan.utils.errors import RaceGANError
from racegan.utils.onnx_runtime import import_onnxruntime

INPUT_DTYPES = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8", "tensor(uint8)": "u1"}


class OnnxSession:
    """Reads the input layout from an ONNX graph, and preprocesses images to match it.

    Attributes:
        path: The ONNX file.
        output_types: The ONNX type of each output, such as ``tensor(float)``, by name and in graph order.
        producer: Name of the tool that exported the graph.
        batch_size: The batch size that the graph fixes, or None.
        is_channels_last: Whether the input has shape ``(N, H, W, C)``.
        size: Input width and height in pixels.
        preprocessing: Description of the preprocessing, for reports.
    """

    def __init__(self, path: Path, input_spec: OnnxInput) -> None:
        onnxruntime = import_onnxruntime()
        with catch_download_errors(str(path)):
            self._session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        self.path = path
        self.output_types = {output.name: output.type for output in self._session.get_outputs()}
        self.producer = self._session.get_modelmeta().producer_name

        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_DTYPES:
            signature = ", ".join(f"{graph_input.type} {graph_input.shape}" for graph_input in inputs)
            raise RaceGANError(f"{path} must take one batch of images, but takes {signature}. Wrap it in a function.")
        self._input_name = inputs[0].name
        self._dtype = np.dtype(INPUT_DTYPES[inputs[0].type])

        shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
        self.is_channels_last = shape[3] in (1, 3)
        if self.is_channels_last:
            self.batch_size, height, width, channel_count = shape
        else:
            self.batch_size, channel_count, height, width = shape
        self._channel_count = 1 if channel_count == 1 else 3
        height, width = height or input_spec.size, width or input_spec.size
        if not (height and width):
            raise RaceGANError(f"{path} has no fixed input size (its shape is {inputs[0].shape}). Set `onnx.size`.")
        self.size = (width, height)

        if self._dtype == np.uint8:
            if has_normalization(input_spec):
                raise RaceGANError(f"{path} takes uint8 and normalizes it itself. Omit `onnx.mean` and `onnx.std`.")
            input_spec = replace(input_spec, scale=255)
        validate_input_spec(input_spec, self._channel_count)
        self._input_spec = input_spec
        self.preprocessing = describe_preprocessing(input_spec, self.size, self._channel_count)

    def run_batch(self, images: list[Image.Image], output_names: list[str]) -> dict[str, Any]:
        """Run one batch. If the graph fixes a larger batch size, the last image is repeated to fill it."""
        inputs = [preprocess_image(image, self._input_spec, self.size, self._channel_count) for image in images]
        padding_count = (self.batch_size or len(inputs)) - len(inputs)
        batch = np.stack(inputs + inputs[-1:] * padding_count)
        if self._dtype == np.uint8:
            batch = batch.round()
        if not self.is_channels_last:
            batch = batch.transpose(0, 3, 1, 2)
        outputs = self._session.run(output_names, {self._input_name: np.ascontiguousarray(batch, self._dtype)})
        return dict(zip(output_names, outputs, strict=True))

    def list_float_outputs(self) -> list[str]:
        """Return the names of the outputs that hold floating-point values."""
        return [name for name, onnx_type in self.output_types.items() if "float" in onnx_type or "double" in onnx_type]
