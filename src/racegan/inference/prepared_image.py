"""Images whose faces have been encoded once, and to which any number of edits can be applied."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from racegan.imaging.align import AffineMatrix, Geometry, Points, compute_view_bounds, compute_view_size, extract_view
from racegan.imaging.srgb import Pixels, SRGBImage
from racegan.imaging.tensors import to_tensor
from racegan.inference.compression import CompressedEncodings, compress_encoding
from racegan.inference.context_crop import segment_context
from racegan.inference.rendering import CropRenderer, TileRenderer
from racegan.inference.skin_regions import SkinRegion, extract_skin_region, resolve_skin_overlaps
from racegan.inference.tiles import ImageArray
from racegan.models.edit import Edit
from racegan.models.generator import DECLINE_REASONS, Generator, Observation
from racegan.utils.errors import DeclinedError
from racegan.utils.parallel import map_parallel

# The first reason refers to the crop, which in a full image is internal.
FULL_IMAGE_DECLINE_REASONS = ("the face is too unclear to align", *DECLINE_REASONS[1:])
MAX_UNCOMPRESSED_FACES = 32  # an encoding takes about 3 MB


class Face(NamedTuple):
    """One face of an image.

    Attributes:
        landmarks: Its five landmarks in pixels, of shape ``(5, 2)``, or None if the image is an aligned crop.
        box: Left, top, right and bottom of its bounding box in pixels of the upright image.
        decline_reason: Why the face is left unchanged, or None if it is translated.
    """

    landmarks: Points | None
    box: tuple[int, int, int, int]
    decline_reason: str | None = None


@dataclass(frozen=True)
class PreparedImage:
    """An image with all the work done that does not depend on the request. See ``Translator.prepare_image``.

    Attributes:
        source: The input image.
        faces: All its faces, including declined ones.
        encodings: The generator's encoding of each face that is not declined.
        renderers: The renderer of each face that is not declined.
    """

    source: SRGBImage
    faces: list[Face]
    encodings: Sequence[Any]
    renderers: Sequence[CropRenderer | TileRenderer]

    def check_declined(self, require_largest_face: bool = False) -> None:
        """Raise ``DeclinedError`` if all faces are declined or, with ``require_largest_face``, if the first is."""
        if error := find_declined_error(self.faces, require_largest_face):
            raise error

    def apply_edits(self, edits: Iterable[Edit]) -> Image.Image:
        """Return a copy of the image with one edit applied to each of ``encodings``, or unchanged without edits."""
        pixels = self.source.pixels.copy()
        self.apply_edits_in_place(edits, pixels)
        return self.source.to_pil_image(pixels)

    @torch.inference_mode()
    def apply_edits_in_place(self, edits: Iterable[Edit], pixels: ImageArray) -> None:
        """Apply the edits to ``pixels``, a copy of the source's. For a full image it may be floating-point."""
        for renderer, edit in zip(self.renderers, edits, strict=False):
            renderer.apply_edit(edit, pixels)

    @torch.inference_mode()
    def transform_points(self, edits: Iterable[Edit], points: Points) -> Points:
        """Return where ``points``, of shape ``(N, 2)`` in pixels of the upright image, lie after the edits."""
        for renderer, edit in zip(self.renderers, edits, strict=False):
            if edit.flow is None:
                continue
            linear, center = renderer.transform[:, :2], renderer.transform[:, 2]
            view_points = np.linalg.solve(linear, (points - center).T)
            warped = edit.transform_points(torch.tensor(view_points).to(edit.flow)[None, :, None])
            points = points + (linear @ (warped[0, :, 0].cpu().numpy() - view_points)).T
        return points


class PreparedCrops(NamedTuple):
    """A batch of aligned crops with one joint encoding, which is faster than a ``PreparedImage`` for each."""

    generator: Generator
    faces: list[Face]
    encoding: Any
    renderer: CropRenderer


def prepare_crops(generator: Generator, crops: Tensor, force: Sequence[bool]) -> PreparedCrops:
    """Encode aligned crops of shape ``(N, 3, H, W)`` in [0, 1]. A crop whose ``force`` is set is never declined."""
    crop_count, _, height, width = crops.shape
    observation = generator.analyze_view(generator.resize_to_view(crops))
    reasons = _get_decline_reasons(observation, crop_count, DECLINE_REASONS)
    faces = [
        Face(None, (0, 0, width, height), None if is_forced else reason)
        for reason, is_forced in zip(reasons, force, strict=True)
    ]
    return PreparedCrops(generator, faces, observation.encoding, CropRenderer(crops, observation.matte))


def prepare_aligned_image(generator: Generator, source: SRGBImage, device: torch.device, force: bool) -> PreparedImage:
    """Encode an image that is one aligned face crop."""
    _, faces, encoding, renderer = prepare_crops(generator, to_tensor([source.pixels], device), [force])
    if faces[0].decline_reason:
        return PreparedImage(source, faces, [], [])
    return PreparedImage(source, faces, [encoding], [renderer])


def prepare_full_image(
    generator: Generator,
    geometry: Geometry,
    source: SRGBImage,
    landmarks: Sequence[Points],
    device: torch.device,
    force: bool,
) -> PreparedImage:
    """Encode the faces with these ``landmarks``, and divide the skin in the image between them."""
    pixels = source.pixels
    is_crowd = len(landmarks) > MAX_UNCOMPRESSED_FACES

    def analyze_face(face_landmarks: Points) -> _FaceAnalysis:
        analysis = _analyze_face(generator, geometry, pixels, face_landmarks, device, force)
        return analysis._replace(encoding=compress_encoding(analysis.encoding)) if is_crowd else analysis

    analyses = map_parallel(analyze_face, landmarks, device)
    # Declined faces keep their regions, so that their skin is not recolored as a neighbor's.
    skin_regions = [analysis.skin_region for analysis in analyses if analysis.skin_region]
    accepted = [analysis for analysis in analyses if not analysis.face.decline_reason]
    renderers = []
    for analysis in accepted:
        if region := analysis.skin_region:
            resolve_skin_overlaps(region, skin_regions)
        renderers.append(TileRenderer(pixels, analysis.transform, region.matte if region else None))
    faces = [analysis.face for analysis in analyses]
    encodings = [analysis.encoding for analysis in accepted]
    return PreparedImage(source, faces, CompressedEncodings(encodings) if is_crowd else encodings, renderers)


def find_declined_error(faces: Sequence[Face], require_largest_face: bool = False) -> DeclinedError | None:
    """Return the error of an image whose faces are all declined or, with ``require_largest_face``, whose first is."""
    reasons = [face.decline_reason for face in faces]
    if not (reasons[0] if require_largest_face else all(reasons)):
        return None
    return DeclinedError(f"declined: {reasons[0]}", len(reasons) - reasons.count(None))


class _FaceAnalysis(NamedTuple):
    face: Face
    transform: AffineMatrix
    encoding: Any
    skin_region: SkinRegion | None


def _analyze_face(
    generator: Generator, geometry: Geometry, pixels: Pixels, landmarks: Points, device: torch.device, force: bool
) -> _FaceAnalysis:
    """Encode one face of a full image. Its context crop, which is far larger than the result, is freed on return."""
    context_scale = generator.view_scale
    transform = geometry.estimate_transform(landmarks, context_scale)
    view_size = round(generator.get_view_size(compute_view_size(transform) / context_scale) * context_scale)
    view = to_tensor([extract_view(pixels, transform, view_size)], device)
    context, frame = segment_context(generator, pixels, geometry.estimate_transform(landmarks), device)
    observation = generator.analyze_view(view, context_scale, context)

    reason = None if force else _get_decline_reasons(observation, 1, FULL_IMAGE_DECLINE_REASONS)[0]
    rows, columns = compute_view_bounds(Geometry().estimate_transform(landmarks), pixels)
    face = Face(landmarks, (columns.start, rows.start, columns.stop, rows.stop), reason)
    skin_region = extract_skin_region(pixels, frame, observation.matte) if frame and observation.matte else None
    return _FaceAnalysis(face, transform, None if reason else observation.encoding, skin_region)


def _get_decline_reasons(observation: Observation, face_count: int, reasons: Sequence[str]) -> list[str | None]:
    """Return the first of ``reasons`` that applies to each face, or None."""
    if observation.decline_flags is None:
        return [None] * face_count
    return [reasons[flags.index(True)] if any(flags) else None for flags in observation.decline_flags.tolist()]


def make_batch_slices(item_count: int, batch_size: int) -> list[slice]:
    """Split ``item_count`` items into consecutive batches. A ``batch_size`` below 1 is treated as 1."""
    batch_size = max(1, batch_size)
    return [slice(start, start + batch_size) for start in range(0, item_count, batch_size)]
