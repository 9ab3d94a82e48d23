"""The translator: prepare an image, generate an edit for each face, and apply the edits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, get_args, overload

import torch
from PIL import Image
from torch import Tensor

from racegan.imaging.align import Geometry, Points
from racegan.imaging.detect import detect_faces
from racegan.imaging.srgb import SRGBImage, to_srgb_image
from racegan.imaging.tensors import to_pixels, to_tensor
from racegan.inference.inputs import ImageBatch, normalize_inputs
from racegan.inference.placement import DeviceSelector, Placement, get_batch_pixels
from racegan.inference.prepared_image import (
    Face,
    PreparedCrops,
    PreparedImage,
    find_declined_error,
    prepare_aligned_image,
    prepare_crops,
    prepare_full_image,
)
from racegan.inference.requests import MAX_STRENGTH, Request, broadcast_arguments, sample_latent
from racegan.models.edit import Edit
from racegan.models.generator import UNKNOWN_DOMAIN, Conditions, Parts
from racegan.models.model import Model, load_model
from racegan.utils import defaults
from racegan.utils.allocator import raise_mmap_threshold
from racegan.utils.errors import PictureError, RaceGANError, call_or_return_error
from racegan.utils.names import check_seed, parse_domains
from racegan.utils.parallel import map_parallel
from racegan.utils.storage import PathLike


class TranslatedImage(NamedTuple):
    """The result of ``Translator.translate_batch`` for one image."""

    images: list[Image.Image]  # one per request; empty if there is an error
    faces: list[Face]
    error: PictureError | None = None


class TranslateOptions(TypedDict, total=False):
    parts: Parts
    source: str | Sequence[str] | None
    force: bool


def load(source: PathLike | None = None, *, device: str = defaults.DEVICE) -> Translator:
    """Load a translator.

    Args:
        source: The name of a bundled model, a model file, a training run's directory or a Hugging Face ID.
            ``None`` selects the default bundled model.
        device: A PyTorch device such as ``"cpu"`` or ``"cuda:1"``. ``"auto"`` uses a GPU for large batches of aligned
            crops and for crops that are already on it, and the CPU for everything else.

    Returns:
        The translator.

    Raises:
        RaceGANError: If the model cannot be found or read, or ``device`` is not available.

    Example:
        >>> translator = racegan.load("fairface3")
        >>> translator.domains
        ('black', 'east_asian', 'white')
    """
    return Translator(load_model(source), device)


def resolve_translator(model: Translator | PathLike | None, device: str) -> Translator:
    """Return ``model`` if it is a translator, and otherwise load it onto ``device``."""
    return model if isinstance(model, Translator) else load(model, device=device)


class Translator:
    """Translates faces between a model's domains. Create one with ``racegan.load``.

    Args:
        model: The loaded model.
        device: ``"auto"``, or a PyTorch device.

    Attributes:
        domains: The names that ``to`` and ``source`` accept.
        device: The device on which large batches of aligned crops are translated.
        image_device: The device for single crops and full images. With ``"auto"``, it is the CPU.

    Raises:
        RaceGANError: If ``device`` is not available.

    Example:
        >>> translator = racegan.load()
        >>> translated = translator.translate(Image.open("portrait.jpg"), to="black")
    """

    def __init__(self, model: Model, device: str = defaults.DEVICE) -> None:
        raise_mmap_threshold()
        self.model = model
        self.domains = model.config.domains
        self._selector = DeviceSelector(model.generator, device)
        self.device = self._selector.batch_device
        self.generator, self.image_device = self._selector.default_placement
        self._geometry = Geometry() if self.generator.accepts_any_geometry else model.config.geometry

    @property
    def batch_pixels(self) -> int:
        """The number of pixels in a full batch of aligned crops, each counted as at least ``MIN_CROP_PIXELS``."""
        return get_batch_pixels(self.device)

    @overload
    def translate[ImageType: (Image.Image, Tensor)](
        self,
        image: ImageType,
        to: str | Sequence[str],
        strength: float | Sequence[float] = defaults.STRENGTH,
        seed: int | Sequence[int] = defaults.SEED,
        aligned: bool = False,
        **options: Unpack[TranslateOptions],
    ) -> ImageType: ...
    @overload
    def translate(
        self,
        image: Any,
        to: str | Sequence[str],
        strength: float | Sequence[float] = defaults.STRENGTH,
        seed: int | Sequence[int] = defaults.SEED,
        aligned: bool = False,
        *,
        errors: Literal["raise", "return"] = "raise",
        **options: Unpack[TranslateOptions],
    ) -> Any: ...
    def translate(
        self,
        image: Any,
        to: str | Sequence[str],
        strength: float | Sequence[float] = defaults.STRENGTH,
        seed: int | Sequence[int] = defaults.SEED,
        aligned: bool = False,
        *,
        errors: Literal["raise", "return"] = "raise",
        parts: Parts = defaults.PARTS,
        source: str | Sequence[str] | None = None,
        force: bool = False,
    ) -> Any:
        """Translate the faces in one or more images into a target domain.

        With several images, ``to``, ``strength``, ``seed`` and ``source`` may each hold one value per image.

        Args:
            image: A PIL image in any mode; a tensor or NumPy array of shape ``(H, W)``, ``(C, H, W)`` or
                ``(H, W, C)``, whose channels are L, LA, RGB or RGBA; a batch with a leading axis; or a list of single
                images. Floating-point values are in [0, 1].
            to: The target domain, one of ``domains``.
            strength: Size of the edit, from 0, which returns the input's pixels, to 2. Tone stops changing at 1.
            seed: Selects the style. 0 is the typical style.
            aligned: Whether each image is a face crop, from forehead to chin. Otherwise all faces are detected and
                edited in place.
            errors: ``"raise"``, or ``"return"`` to get an image's ``PictureError`` in place of its result. A batch is
                then returned as a list.
            parts: ``"tone"`` for skin color, ``"features"`` for shape, shading and irises, or ``"both"``.
            source: The faces' own domain. If ``None``, the model estimates it.
            force: Whether to translate faces that would be declined.

        Returns:
            The translation, with the type and size of ``image``. Tensors and arrays also keep their dtype and layout,
            and tensors their device. Alpha is unchanged.

        Raises:
            NoFaceError: If no face is detected in an image.
            DeclinedError: If all faces of an image are declined.
            RaceGANError: If an argument is invalid.

        Example:
            >>> crops = torch.rand(2, 3, 256, 256)
            >>> translator.translate(crops, to=["black", "white"], aligned=True, force=True).shape
            torch.Size([2, 3, 256, 256])
        """
        if errors not in ("raise", "return"):
            raise RaceGANError(f"`errors` must be 'raise' or 'return', got {errors!r}.")
        inputs = normalize_inputs(image)
        arguments = broadcast_arguments(len(inputs.images), to=to, strength=strength, seed=seed, source=source)
        requests = [
            self.make_request(target, image_strength, image_seed, parts, image_source, force)
            for target, image_strength, image_seed, image_source in zip(*arguments, strict=True)
        ]
        # Half precision would cause visible banding.
        with torch.autocast(self.device.type, enabled=False), torch.autocast("cpu", enabled=False):
            outputs, failures = self._translate_inputs(inputs.images, requests, aligned)
        if failures and errors == "raise":
            index = min(failures)
            if inputs.is_batch:
                failures[index].args = (f"image {index}: {failures[index]}",)
            raise failures[index]
        if inputs.is_batch and errors == "raise":
            return inputs.restore_batch(outputs)
        results = [failures.get(index) or inputs.restore_image(output, index) for index, output in enumerate(outputs)]
        return results if inputs.is_batch else results[0]

    def make_request(
        self,
        to: str,
        strength: float = defaults.STRENGTH,
        seed: int = defaults.SEED,
        parts: Parts = defaults.PARTS,
        source: str | None = None,
        force: bool = False,
    ) -> Request:
        """Validate the arguments of one translation.

        Args:
            to: The target domain.
            strength: Size of the edit, from 0 to 2.
            seed: Selects the style.
            parts: ``"tone"``, ``"features"`` or ``"both"``.
            source: The face's own domain, if it is known.
            force: Whether to translate faces that would be declined.

        Returns:
            The request, with the domains spelled as in ``domains``.

        Raises:
            RaceGANError: If an argument is invalid.
        """
        if not isinstance(strength, Real) or not 0 <= float(strength) <= MAX_STRENGTH:
            raise RaceGANError(f"`strength` must be from 0 to {MAX_STRENGTH:g}, got {strength!r}.")
        if parts not in get_args(Parts):
            raise RaceGANError(f"`parts` must be one of {', '.join(get_args(Parts))}, got {parts!r}.")
        source_domain = None if source is None else self._parse_domain("source", source)
        target_domain = self._parse_domain("to", to)
        return Request(target_domain, float(strength), check_seed(seed), parts, source_domain, bool(force))

    @torch.inference_mode()
    def prepare_image(
        self, image: Image.Image | SRGBImage, aligned: bool, landmarks: Sequence[Points] = (), force: bool = False
    ) -> PreparedImage:
        """Detect, encode and segment the faces of an image: the work that all its translations share.

        Args:
            image: The image.
            aligned: Whether the image is a face crop.
            landmarks: The faces to edit, each of shape ``(5, 2)``. If empty, all faces are detected.
            force: Whether to accept faces that would be declined.

        Returns:
            The prepared image. Its ``faces`` give each face's bounding box and, if it is declined, the reason.

        Raises:
            NoFaceError: If no face is detected.

        Example:
            >>> prepared = translator.prepare_image(Image.open("group.jpg"), aligned=False)
            >>> [face.box for face in prepared.faces if face.decline_reason]
            [(412, 80, 530, 198)]
        """
        source = to_srgb_image(image)
        if aligned:
            return prepare_aligned_image(self.generator, source, self.image_device, force)
        landmarks = landmarks or detect_faces(source.pixels)
        return prepare_full_image(self.generator, self._geometry, source, landmarks, self.image_device, force)

    @torch.inference_mode()
    def generate_edits(self, prepared: PreparedImage, request: Request) -> Iterator[Edit]:
        """Run the generator on a prepared image.

        Args:
            prepared: The result of ``prepare_image``.
            request: The translation to generate.

        Yields:
            One edit for each face that is not declined, or none at strength 0.
        """
        if request.strength:
            conditions = self.make_conditions([request])
            for encoding in prepared.encodings:
                yield self.generator.generate_edit(encoding, conditions, request.parts)

    def translate_prepared(self, prepared: PreparedImage, request: Request) -> Image.Image:
        """Generate and apply the edits of one request.

        Args:
            prepared: The result of ``prepare_image``.
            request: The translation to generate.

        Returns:
            The translated image. Declined faces are unchanged.

        Example:
            >>> prepared = translator.prepare_image(Image.open("portrait.jpg"), aligned=False)
            >>> requests = [translator.request("black", seed=seed) for seed in range(8)]
            >>> styles = [translator.translate_prepared(prepared, request) for request in requests]
        """
        return prepared.apply_edits(self.generate_edits(prepared, request))

    @torch.inference_mode()
    def translate_batch(
        self,
        images: Sequence[SRGBImage],
        requests: Sequence[Sequence[Request]],
        aligned: bool,
        landmarks: Sequence[Sequence[Points]] = (),
        require_largest_face: bool = False,
    ) -> list[TranslatedImage]:
        """Translate each image under each of its requests, preparing it once.

        Args:
            images: The images, of any sizes.
            requests: For each image, its requests. If any of them sets ``force``, no face of the image is declined.
            aligned: Whether the images are face crops.
            landmarks: For each full image, the faces to edit, if they have been detected already.
            require_largest_face: Whether an image fails when its first face is declined, and not only when all are.

        Returns:
            For each image, its translations and faces, or its error.
        """
        if aligned:
            return self._translate_aligned_images(images, requests)

        def translate_image(index: int) -> TranslatedImage:
            force = any(request.force for request in requests[index])
            try:
                prepared = self.prepare_image(images[index], False, landmarks[index] if landmarks else (), force)
            except PictureError as error:
                return TranslatedImage([], [], error.with_traceback(None))  # a traceback would retain the pixels
            if declined_error := find_declined_error(prepared.faces, require_largest_face):
                return TranslatedImage([], prepared.faces, declined_error)
            translations = [self.translate_prepared(prepared, request) for request in requests[index]]
            return TranslatedImage(translations, prepared.faces)

        return map_parallel(translate_image, range(len(images)), self.image_device)

    def transform_points(self, image: Image.Image, request: Request, points: Points, aligned: bool) -> Points:
        """Map points of an image, such as landmark labels, to its translation.

        Args:
            image: The source image.
            request: The translation.
            points: x and y in pixels of the upright image, of shape ``(N, 2)``.
            aligned: Whether the image is a face crop.

        Returns:
            The points in the translated image, of shape ``(N, 2)``.

        Raises:
            NoFaceError: If no face is detected, or all are declined.
        """
        prepared = self.prepare_image(image, aligned, force=request.force or aligned)
        prepared.check_declined()
        return prepared.transform_points(self.generate_edits(prepared, request), points)

    @torch.inference_mode()
    def encode_crops(self, crops: Sequence[Image.Image], seed: int) -> Tensor:
        """Compute the codes from which the generator would translate aligned crops.

        Args:
            crops: N face crops of one size.
            seed: Selects the style.

        Returns:
            The code of each crop for each target domain, of shape ``(N, len(domains), code_size)``, on the CPU.
        """
        batch = to_tensor([SRGBImage(crop).pixels for crop in crops], self.image_device)
        encoding = prepare_crops(self.generator, batch, [True] * len(crops)).encoding
        codes = [
            self.generator.compute_code(encoding, self.make_conditions([Request(domain, seed=seed)] * len(crops)))
            for domain in self.domains
        ]
        return torch.stack(codes, 1).cpu()

    def make_conditions(self, requests: Sequence[Request], device: torch.device | None = None) -> Conditions:
        """Convert requests to the generator's input.

        Args:
            requests: One request per face of a batch.
            device: The device of the result. ``None`` selects ``image_device``.

        Returns:
            The target index, latent code, strength and source index of each face.
        """
        indices: dict[str | None, int] = {domain: index for index, domain in enumerate(self.domains)}
        target = torch.tensor([indices[request.to] for request in requests])
        latent = torch.stack([sample_latent(request.seed) for request in requests])
        strength = torch.tensor([float(request.strength) for request in requests])
        source = torch.tensor([indices.get(request.source, UNKNOWN_DOMAIN) for request in requests])
        return Conditions(*(tensor.to(device or self.image_device) for tensor in (target, latent, strength, source)))

    def _parse_domain(self, parameter: str, value: str) -> str:
        domains = parse_domains([value], self.domains, "The model")
        if len(domains) > 1:
            raise RaceGANError(f"`{parameter}` must name one domain of {', '.join(self.domains)}, got {value!r}.")
        return domains[0]

    def _render_crops(self, prepared: PreparedCrops, requests: Sequence[Request], out: Tensor | None = None) -> Tensor:
        """Translate each crop of a batch under its own request. All requests have the same ``parts``."""
        conditions = self.make_conditions(requests, prepared.renderer.crops.device)
        edit = prepared.generator.generate_edit(prepared.encoding, conditions, requests[0].parts)
        outputs = prepared.renderer.render_batch(edit, out)
        for index, request in enumerate(requests):
            if not request.strength:  # an identity warp is not bit-exact
                outputs[index] = prepared.renderer.crops[index]
        return outputs

    def _translate_aligned_images(
        self, images: Sequence[SRGBImage], requests: Sequence[Sequence[Request]]
    ) -> list[TranslatedImage]:
        """Batch the crops that have the same size and the same sequence of ``parts``."""
        groups: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
        for index, image in enumerate(images):
            parts = tuple(request.parts for request in requests[index])
            groups[*image.pixels.shape[:2], parts].append(index)
        batches = []
        for (height, width, _), indices in groups.items():
            placement = self._selector.select_placement(len(indices))
            batches += [(placement, indices[batch]) for batch in placement.split_crops(len(indices), height, width)]
        results: dict[int, TranslatedImage] = {}

        def translate_crops(batch: tuple[Placement, list[int]]) -> None:
            placement, indices = batch
            force = [any(request.force for request in requests[index]) for index in indices]
            request_batches = zip(*(requests[index] for index in indices), strict=True)
            with placement.lock_device():
                crops = to_tensor([images[index].pixels for index in indices], placement.device)
                prepared = prepare_crops(placement.generator, crops, force)
                outputs = [to_pixels(self._render_crops(prepared, request_batch)) for request_batch in request_batches]
            for row, (index, face) in enumerate(zip(indices, prepared.faces, strict=True)):
                error = find_declined_error([face])
                translations = [] if error else [images[index].to_pil_image(output[row]) for output in outputs]
                results[index] = TranslatedImage(translations, [face], error)

        map_parallel(translate_crops, batches)
        return [results[index] for index in range(len(images))]

    def _translate_inputs(
        self, images: ImageBatch, requests: Sequence[Request], aligned: bool
    ) -> tuple[ImageBatch, dict[int, PictureError]]:
        """Return the outputs, and the errors by index. The output at an error's index is undefined."""
        if isinstance(images, Tensor):
            return self._translate_tensor(images, requests, aligned)
        outputs: list[Any] = [None] * len(images)
        failures: dict[int, PictureError] = {}
        sources: dict[int, SRGBImage] = {}
        for index, image in enumerate(images):
            if isinstance(image, Tensor):
                batch, batch_failures = self._translate_tensor(image[None], [requests[index]], aligned)
                outputs[index] = batch[0]
                failures.update((index, error) for error in batch_failures.values())
            elif isinstance(source := call_or_return_error(SRGBImage, image), PictureError):
                failures[index] = source
            else:
                sources[index] = source
        results = self.translate_batch(list(sources.values()), [[requests[index]] for index in sources], aligned)
        for index, result in zip(sources, results, strict=True):
            if result.error:
                failures[index] = result.error
            else:
                outputs[index] = result.images[0]
        return outputs, failures

    @torch.no_grad()  # not inference mode, whose tensors could not enter the caller's autograd graph
    def _translate_tensor(
        self, images: Tensor, requests: Sequence[Request], aligned: bool
    ) -> tuple[Tensor, dict[int, PictureError]]:
        """Translate floating-point ``images`` of shape ``(N, 1 or 3, H, W)`` without quantizing them."""
        rgb = images.expand(-1, 3, -1, -1)
        outputs = torch.empty(rgb.shape, dtype=images.dtype, device=images.device)
        failures: dict[int, PictureError] = {}

        def translate_crops(placement: Placement, batch: slice) -> None:
            crops = rgb[batch].to(placement.device, torch.float32).contiguous()
            prepared = prepare_crops(placement.generator, crops, [request.force for request in requests[batch]])
            self._render_crops(prepared, requests[batch], outputs[batch])
            for index, face in enumerate(prepared.faces, batch.start):
                if error := find_declined_error([face]):
                    failures[index] = error

        def translate_full_image(index: int) -> None:
            quantized = Image.fromarray(to_pixels(rgb[index, None].float())[0])
            try:
                prepared = self.prepare_image(quantized, False, force=requests[index].force)
                prepared.check_declined()
            except PictureError as error:
                failures[index] = error
                return
            dtype = torch.promote_types(images.dtype, torch.float32)
            pixels = torch.stack(rgb[index].to("cpu", dtype).unbind(), 2)
            prepared.apply_edits_in_place(self.generate_edits(prepared, requests[index]), pixels.numpy())
            outputs[index] = pixels.permute(2, 0, 1)

        if aligned:
            placement = self._selector.select_placement(len(images), images.device)
            batches = placement.split_crops(len(images), *images.shape[2:])
            device = placement.device if images.is_cpu else images.device
            map_parallel(partial(translate_crops, placement), batches, device)
        else:
            device = self.image_device if images.is_cpu else images.device
            map_parallel(translate_full_image, range(len(images)), device)
        if images.shape[1] == 1:
            return images + (outputs - rgb).mean(1, keepdim=True), failures
        return outputs, failures
