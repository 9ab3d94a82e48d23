"""The frozen, domain-independent networks that ship in the package and that every `fast` model shares."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from racegan.models.color import BLACK_OFFSET, compute_lightness, to_opponent_colors
from racegan.models.edit import compute_weighted_mean, interpolate_ramp, resize_tensor, smoothstep
from racegan.models.fast.body_parser import PERSON_CHANNEL, BodyParser
from racegan.models.fast.complexion import Complexion, SkinColors, measure_shadow_color
from racegan.models.fast.face_parser import FaceParser
from racegan.models.fast.mesh import Mesh, MeshNetwork
from racegan.models.fast.parsing import PARSER_SIZE, REGIONS
from racegan.models.fast.settings import Settings
from racegan.models.filters import compute_box_mean
from racegan.models.generator import DECLINE_REASONS, ContextCrop
from racegan.models.matte import Matte, fit_guided_filter
from racegan.utils.stages import EAGER_BACKEND, Backend

WEIGHTS_DIRECTORY = Path(__file__).parents[2] / "assets/perception"
# Each pair is the start and the end of a ramp from 0 to 1.
THIN_HAIR_LOGITS = (-4.5, -3.0)  # mean skin logit within the hair, from dense hair to a shaved scalp
WHITE_HAIR_LIGHTNESS = (0.7, 1.0)  # relative to the skin's lightness, or to MIN_WHITE_LIGHTNESS if that is higher
WHITE_HAIR_DESATURATION = (0.0, 0.4)  # fraction of the skin's saturation that a pixel lacks
WHITE_BEARD_AREA = (60.0, 160.0)  # in parser pixels, from highlights on stubble to a white beard
MONOCHROME_RESIDUALS = (0.032, 0.027)  # root mean square of the chroma that lightness does not explain
CHIN_ROWS = (48.0, 54.0)  # of the face crop, in parser pixels, from the lower lip to the chin
MIN_WHITE_LIGHTNESS = 0.65  # so that a highlight on dark skin is not white hair
SATURATION_OFFSET = 0.02  # added to a denominator, so that noise in a grayscale image is not white hair
STUBBLE_LOGIT = 1.0  # added to the beard's logit, so that stubble is not measured as a shadow


class Segmentation(NamedTuple):
    """The parsers' output. The masks are in [0, 1] and cover the face crop."""

    skin: Tensor  # (N, 1, PARSER_SIZE, PARSER_SIZE), including eyes, lips and beard
    glasses: Tensor  # (N, 1, PARSER_SIZE, PARSER_SIZE)
    features: Tensor  # (N, len(FEATURES), 2 * PARSER_SIZE, 2 * PARSER_SIZE)
    logits: Tensor  # (N, len(REGIONS), H, W), over the context crop


class FaceAnalyzer(nn.Module):
    """The mesh network, the parsers and the skin color model, with their bundled weights."""

    limits: Tensor  # (len(DECLINE_REASONS),): the scores above which a face is declined
    mesh_errors: Tensor  # (2,): the range of predicted mesh error over which shape and shading edits fade out

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.mesh = MeshNetwork()
        self.face_parser = FaceParser()
        self.complexion = Complexion()
        self.register_buffer("limits", torch.zeros(len(DECLINE_REASONS)))
        self.register_buffer("mesh_errors", torch.zeros(2))
        state_dict = load_file(WEIGHTS_DIRECTORY / "limits.safetensors")
        for name, _ in self.named_children():
            for key, value in load_file(WEIGHTS_DIRECTORY / f"{name}.safetensors").items():
                state_dict[f"{name}.{key}"] = value
        self.load_state_dict(state_dict)
        # Non-persistent buffers move with a model to its device, but are neither saved in its file nor trained.
        for module in self.modules():
            for name, value in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                delattr(module, name)
                module.register_buffer(name, value.detach(), persistent=False)

    def segment_person(self, context: ContextCrop, backend: Backend = EAGER_BACKEND) -> ContextCrop:
        """Run the body parser on `context`, unless it shows only the face crop."""
        if not _exceeds_crop(context.pixels):
            return context
        logits = load_body_parser(context.pixels.device)(context.pixels, context.corner, backend)
        return context._replace(
            region_logits=logits[:, : len(REGIONS)], person_mask=logits[:, PERSON_CHANNEL, None].sigmoid()
        )

    def segment_face(self, crop: Tensor, context: ContextCrop) -> Segmentation:
        """Run the face parser on `crop` `(N, 3, S, S)`. The body parser's regions take precedence, if there are any."""
        (top, left), logit_scale = context.corner, self.settings.logit_scale
        output = self.face_parser(crop)
        logits = output.regions if context.region_logits is None else context.region_logits
        crop_logits = logits[..., top : top + PARSER_SIZE, left : left + PARSER_SIZE]
        skin, _, _, glasses = (crop_logits * logit_scale).sigmoid().split(1, 1)
        features = (output.features * logit_scale).sigmoid_() * resize_tensor(1 - glasses, output.features.shape[2:])
        eyes, irises, mouth = features.split([1, 1, 2], 1)
        irises = (2 * torch.minimum(irises, eyes) - 1).relu()  # confident pixels only, so that the sclera stays white
        return Segmentation(skin, glasses, torch.cat([eyes, irises, mouth], 1), logits)

    def compute_matte(self, logits: Tensor, feature_masks: Tensor, context: ContextCrop) -> Matte:
        """Return the matte of the skin that is recolored, which excludes eyes, teeth, beard and tinted lenses.

        `logits` and `feature_masks` are the `logits` and `features` of a `Segmentation`.
        """
        settings = self.settings
        regions = (logits * settings.logit_scale).sigmoid()
        _, hair, beard, glasses = regions.split(1, 1)
        # The matte extends under dark hair, which recoloring barely changes. It would stain blond or white hair.
        mean_lightness = compute_weighted_mean(compute_lightness(context.pixels), regions[:, :2])
        skin_lightness, hair_lightness = mean_lightness.split(1, 1)
        hair_darkness = smoothstep(2 - 2 * hair_lightness / (skin_lightness + BLACK_OFFSET))
        skin_logits = logits[:, :1] * settings.logit_scale
        skin_logits = torch.addcmul(skin_logits, hair, hair_darkness, value=settings.under_hair_logit)
        if _exceeds_crop(context.pixels):
            # Only the body parser's low logits are informative. The face parser's would turn highlights into beards.
            whiteness = _estimate_whiteness(context, regions[:, :1])
            beard = self._extend_white_beard(logits[:, 2:3], beard, whiteness)
            scalp = hair * (1 - whiteness) * (_estimate_hair_thinness(logits, hair) * (1 - hair_darkness))
            skin_logits = torch.add(skin_logits, scalp, alpha=settings.scalp_logit * settings.logit_scale)
            skin = self._sharpen_body_mask(skin_logits, hair, hair_darkness)
        else:
            skin = skin_logits.sigmoid()
        mask = (skin * (1 - beard) * (1 - glasses) - settings.matte_margin) / (1 - 2 * settings.matte_margin)
        coefficients = fit_guided_filter(mask, context.pixels, int(settings.guide_radius), settings.guide_noise)

        (top, left), (height, width) = context.corner, mask.shape[2:]
        padding = [2 * pixels for pixels in (left, width - left - PARSER_SIZE, top, height - top - PARSER_SIZE)]
        eyes_and_teeth = F.pad(feature_masks[:, :1] + feature_masks[:, 3:], padding)
        # The guided filter may move an edge by at most one parser pixel.
        dilated_mask = resize_tensor((2 * F.max_pool2d(mask, 3, 1, 1)).clamp(0, 1), (2 * height, 2 * width))
        return Matte(coefficients, dilated_mask * (1 - eyes_and_teeth))

    def measure_shadow(self, skin_colors: SkinColors, segmentation: Segmentation, context: ContextCrop) -> SkinColors:
        """Return `skin_colors` with the color of the broad shadows on the face crop's bare skin."""
        top, left = context.corner
        rows, columns = slice(top, top + PARSER_SIZE, 2), slice(left, left + PARSER_SIZE, 2)
        beard = (segmentation.logits[:, 2:3, rows, columns] + STUBBLE_LOGIT).sigmoid()
        bare_skin = segmentation.skin[..., ::2, ::2] * (1 - segmentation.glasses[..., ::2, ::2]) * (1 - beard)
        colors = to_opponent_colors(context.pixels[..., rows, columns])
        return skin_colors._replace(shadow=measure_shadow_color(skin_colors.skin[..., :1], colors, bare_skin))

    def compute_decline_scores(
        self, mesh: Mesh, segmentation: Segmentation, skin_fraction: Tensor, valid_mask: Tensor | None
    ) -> Tensor:
        """Return a score for each of `DECLINE_REASONS`, `(N, 4)`, where higher is worse.

        Args:
            mesh: The fitted mesh.
            segmentation: The parsers' output.
            skin_fraction: The fraction of the face that is visible skin, `(N, 1)`.
            valid_mask: 0 where the context crop is padding, `(N, 1, H, W)`.
        """
        if _exceeds_crop(segmentation.logits):
            mask_error = estimate_mask_error(segmentation.logits, valid_mask)
        else:
            mask_error = torch.zeros_like(skin_fraction)  # its threshold is calibrated on full images only
        return torch.cat([-mesh.face_logit, 1 - skin_fraction, mesh.error, mask_error], 1)

    def compute_mesh_confidence(self, mesh: Mesh) -> Tensor:
        """Return `(N, 1)`: 1 if the mesh is accurate enough to guide an edit, falling to 0 with its predicted error."""
        low_error, high_error = self.mesh_errors.unbind()
        return smoothstep((high_error - mesh.error) / (high_error - low_error))

    def compute_frontal_weight(self, mesh: Mesh) -> Tensor:
        """Return the fraction of shading `(N, 1)` to apply. It is learned on frontal faces, so it fades with yaw."""
        settings = self.settings
        yaw_sine = F.normalize(mesh.camera[:, 2])[:, :1].abs()
        fade = smoothstep((yaw_sine - settings.yaw_fade_start) / (settings.yaw_fade_end - settings.yaw_fade_start))
        return 1 - (1 - settings.profile_shading) * fade

    def _extend_white_beard(self, logits: Tensor, beard: Tensor, whiteness: Tensor) -> Tensor:
        """Extend the mask `beard` to the white pixels at which its `logits` are undecided, unless they are few."""
        extended = ((logits + self.settings.white_beard_logit * whiteness) * self.settings.logit_scale).sigmoid()
        white_area = (extended * whiteness).sum((2, 3), keepdim=True)
        return torch.lerp(beard, extended, interpolate_ramp(white_area, *WHITE_BEARD_AREA))

    def _sharpen_body_mask(self, logits: Tensor, hair: Tensor, hair_darkness: Tensor) -> Tensor:
        """Sharpen the skin mask except at the hairline, where a hard edge would look like a wig."""
        logit_scale = self.settings.body_logit_scale * (1 - hair) + hair / self.settings.logit_scale
        skin = (logits * logit_scale).sigmoid()
        radius = int(self.settings.hairline_radius)
        blurred = compute_box_mean(compute_box_mean(skin, radius), radius)
        return torch.lerp(skin, skin.maximum(blurred), hair * hair_darkness)


def _estimate_hair_thinness(logits: Tensor, hair: Tensor) -> Tensor:
    """Return `(N, 1, 1, 1)`: 1 if the scalp is visible through `hair`, which raises the skin logits throughout it."""
    return interpolate_ramp(compute_weighted_mean(logits[:, :1], hair), *THIN_HAIR_LOGITS)


def _estimate_whiteness(context: ContextCrop, skin_mask: Tensor) -> Tensor:
    """Return `(N, 1, H, W)`: 1 where the pixels are light and less saturated than the skin, as white hair is."""
    colors = to_opponent_colors(context.pixels)
    skin_color = compute_weighted_mean(colors, skin_mask)
    relative_lightness = (colors[:, :1] + BLACK_OFFSET) / (skin_color[:, :1] + BLACK_OFFSET).clamp(
        min=MIN_WHITE_LIGHTNESS
    )
    skin_saturation = _compute_saturation(skin_color)
    desaturation = (skin_saturation - _compute_saturation(colors)) / (skin_saturation.abs() + SATURATION_OFFSET)
    is_unsaturated = interpolate_ramp(desaturation, *WHITE_HAIR_DESATURATION)
    # Without color, lightness alone must decide. That would also take in the nose and lips, so it applies below them.
    rows = torch.arange(colors.shape[2], device=colors.device)[:, None] - context.corner[0]
    is_unsaturated = torch.maximum(is_unsaturated, _estimate_monochromy(colors) * interpolate_ramp(rows, *CHIN_ROWS))
    return is_unsaturated * interpolate_ramp(relative_lightness, *WHITE_HAIR_LIGHTNESS)


def _estimate_monochromy(colors: Tensor) -> Tensor:
    """Return `(N, 1, 1, 1)`: 1 if chroma is a linear function of lightness, as in a gray or sepia image."""
    colors = colors[..., ::4, ::4].flatten(2)
    lightness, chroma = (colors - colors.mean(2, keepdim=True)).split([1, 2], 1)
    residuals = chroma - (chroma @ lightness.mT) / (lightness @ lightness.mT + 1e-6) * lightness
    return interpolate_ramp(residuals.square().mean((1, 2)).sqrt(), *MONOCHROME_RESIDUALS)[:, None, None, None]


def _compute_saturation(colors: Tensor) -> Tensor:
    """Return red minus blue over lightness, `(N, 1, H, W)`, for the opponent `colors` `(N, 3, H, W)`."""
    return (colors[:, 1:2] + colors[:, 2:]) / (colors[:, :1] + BLACK_OFFSET)


def estimate_mask_error(logits: Tensor, valid_mask: Tensor | None) -> Tensor:
    """Return the expected misclassified area away from mask edges, as a fraction of the skin area, `(N, 1)`."""
    skin, _, beard, _ = logits.sigmoid().split(1, 1)
    if valid_mask is not None:
        skin = skin * valid_mask
    eroded_uncertainty = -F.max_pool2d(-torch.minimum(skin, 1 - skin) * (1 - beard), 3, 2, 1)
    return 4 * eroded_uncertainty.sum((2, 3)) / (skin.sum((2, 3)) + 1)


def _exceeds_crop(maps: Tensor) -> bool:
    """Return whether `maps` cover more than the face crop."""
    return max(maps.shape[2:]) > PARSER_SIZE


@cache
@torch.inference_mode(False)
def load_body_parser(device: torch.device) -> BodyParser:
    """Load the body parser once for all models. It is large, and only full images need it."""
    with torch.device("meta"):
        parser = BodyParser()
    parser.load_state_dict(load_file(WEIGHTS_DIRECTORY / "body_parser.safetensors"), assign=True)
    return parser.prepare_for_inference(device)
