"""The `fast` generator: fits a face mesh, and predicts an edit in the mesh's canonical space."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from racegan.models.color import BLACK_OFFSET, to_opponent_colors
from racegan.models.edit import Edit, compute_weighted_mean, resize_tensor, sample_bilinear
from racegan.models.fast import canonical, fields
from racegan.models.fast.atlas import HEAD_EXTENT, Atlas
from racegan.models.fast.eyes import IrisMap
from racegan.models.fast.mesh import Mesh
from racegan.models.fast.parsing import PARSER_SIZE
from racegan.models.fast.perception import FaceAnalyzer, Segmentation, estimate_mask_error
from racegan.models.fast.render import DeformationFields, FaceEncoding, limit_highlights, render_edit
from racegan.models.fast.retoucher import Retoucher, RetoucherOutput, compute_relative_colors
from racegan.models.fast.settings import Settings
from racegan.models.fast.source_classifier import FEATURE_SIZE, SourceClassifier
from racegan.models.fast.tone import ToneMap, compute_tone_features, measure_tone
from racegan.models.generator import Conditions, ContextCrop, Generator, Observation, Parts
from racegan.models.matte import Matte
from racegan.models.style import StyleExtractor

VIEW_SIZE = 128
MODE_COUNT = 24  # learned fields whose weights depend on the face and the style code
VARIATION_COUNT = 8  # principal components of shape, whose weights are latent dimensions
TONE_LATENTS = slice(0, 3)
SHAPE_LATENTS = slice(3, 3 + VARIATION_COUNT)


class FaceMeasurements(NamedTuple):
    """Domain-independent measurements of a batch of faces."""

    mesh: Mesh
    segmentation: Segmentation
    context: ContextCrop
    texture: Tensor  # (N, 3, TEXTURE_SIZE, TEXTURE_SIZE): opponent colors in canonical space, relative to the tone
    tone: Tensor  # (N, 3, 1, 1): the skin's mean opponent color
    background_peak: Tensor  # (N, 1): the brightest value around the face
    descriptors: Tensor  # (N, DESCRIPTOR_SIZE): shape coefficients and tone features
    decline_scores: Tensor  # (N, len(DECLINE_REASONS)): a score for each reason to decline


class ConditionVectors(NamedTuple):
    """`Conditions` in the form that the stages take."""

    target: Tensor  # (N, domains): one-hot
    source: Tensor  # (N, domains): one-hot, or zero if the source is unknown
    latent: Tensor  # (N, LATENT_SIZE), softly clipped
    style: Tensor  # (N, MODE_COUNT)
    tone_strength: Tensor  # (N, 1, 1, 1)
    feature_strength: Tensor  # (N, 1, 1, 1)


class CropAnalysis(NamedTuple):
    """The `Observation` of a face whose surroundings are not segmented."""

    encoding: FaceEncoding
    matte: Matte
    decline_flags: Tensor


class ViewAnalysis(NamedTuple):
    """The part of an `Observation` that does not depend on the size of the context crop."""

    encoding: FaceEncoding
    feature_masks: Tensor  # `Segmentation.features`
    decline_scores: Tensor


class FastGenerator(Generator):
    """Changes tone by a fitted curve, and shape and shading by shared fields plus a small U-Net.

    Args:
        domains: Number of domains.
        **options: Overrides of `Settings`, by their stored keys.
    """

    view_scale = 1.5
    accepts_any_geometry = True
    context_crop_size = PARSER_SIZE

    def __init__(self, domains: int, **options: float) -> None:
        super().__init__()
        self.domain_count = domains
        self.settings = Settings.from_options(options)
        self.perception = FaceAnalyzer(self.settings)
        self.atlas = Atlas()
        self.tone = ToneMap(domains, self.settings)
        self.iris = IrisMap(domains, self.settings.iris_full_difference)
        self.classifier = SourceClassifier(domains)
        self.style = StyleExtractor(domains, 32, MODE_COUNT)
        self.head = nn.Sequential(
            nn.Linear(FEATURE_SIZE + domains, 64), nn.SiLU(), nn.Linear(64, domains * (1 + MODE_COUNT))
        )
        # Fitted in closed form: each domain's mean, and the variation within domains.
        self.means = fields.FieldBank(domains, (fields.FIELD_SIZE,)).requires_grad_(False)
        self.variations = fields.FieldBank(VARIATION_COUNT, (32,)).requires_grad_(False)
        # Trained by gradient descent. `corrections` has a field for each target, then one for each source.
        self.corrections = fields.FieldBank(2 * domains, (16, 32, 64))
        self.modes = fields.FieldBank(MODE_COUNT, (16, 32), init_std=0.02)
        self.retoucher = Retoucher(2 * domains + MODE_COUNT, self.settings.checkerboard_filter)

    def get_view_size(self, crop_size: float) -> int:
        return VIEW_SIZE if crop_size <= 3 * VIEW_SIZE else 2 * VIEW_SIZE

    def get_options(self) -> dict[str, float]:
        return self.settings.to_options()

    def segment_person(self, context: ContextCrop) -> ContextCrop:
        return self.perception.segment_person(context, self.backend)

    def measure_face(self, view: Tensor, view_scale: float = 1, context: ContextCrop | None = None) -> FaceMeasurements:
        """Fit the mesh, segment the face, and measure its tone and texture. The arguments are as in `analyze_view`."""
        view_size = view.shape[2]
        margin = round(view_size * (1 - 1 / view_scale) / 2)
        crop = view[:, :, margin : view_size - margin, margin : view_size - margin]
        if crop.shape[2] > VIEW_SIZE:
            crop = resize_tensor(crop, (VIEW_SIZE, VIEW_SIZE))
        context = context or ContextCrop(resize_tensor(crop, (PARSER_SIZE, PARSER_SIZE)), (0, 0))
        mesh = self.perception.mesh(crop)
        segmentation = self.perception.segment_face(crop, context)

        # Resample into canonical space.
        grid = canonical.make_view_grid(self.perception.mesh.mean, mesh.points[..., :2])
        rgb = sample_bilinear(crop, grid)
        colors = to_opponent_colors(rgb)
        in_crop = (grid.abs().amax(1, keepdim=True) < 1).to(crop.dtype)
        skin, glasses = sample_bilinear(torch.cat([segmentation.skin, segmentation.glasses], 1), grid).split(1, 1)
        face_mask = self.atlas.face * in_crop

        # The rest of the face has a small weight, which matters only if the cheeks are occluded.
        tone_weights = (self.atlas.cheeks + self.atlas.face / 100) * (in_crop * skin * (1 - glasses) + 1e-4)
        tone = measure_tone(colors, tone_weights)
        texture = (colors - tone) / (tone[:, :1] + 0.5) * face_mask
        # The blue channel distinguishes a white background from a bright ear or neck.
        background_peak = F.avg_pool2d(rgb[:, 2:] * (1 - self.atlas.face), 4).amax((2, 3))
        skin_fraction = compute_weighted_mean(skin * (1 - glasses), face_mask)[:, 0, 0]
        decline_scores = self.perception.compute_decline_scores(mesh, segmentation, skin_fraction, context.valid_mask)
        descriptors = torch.cat([mesh.shape, compute_tone_features(tone) * 4], 1)
        return FaceMeasurements(
            mesh, segmentation, context, texture, tone, background_peak, descriptors, decline_scores
        )

    def analyze_view(self, view: Tensor, view_scale: float = 1, context: ContextCrop | None = None) -> Observation:
        size = view.shape[2]
        if context is None or context.region_logits is None:
            name = f"analyze_crop_{size}_{view_scale:g}" + ("" if context is None else "_context")
            return Observation(*self._run_stage(name, self._analyze_crop, view, view_scale, context))
        top, left = context.corner
        face_window = ..., slice(top, top + PARSER_SIZE), slice(left, left + PARSER_SIZE)
        logits = context.region_logits
        face_context = ContextCrop(context.pixels[face_window], (0, 0), region_logits=logits[face_window])
        name = f"analyze_view_{size}_{view_scale:g}"
        encoding, feature_masks, scores = self._run_stage(
            name, self._analyze_in_context, view, view_scale, face_context
        )
        scores = torch.cat([scores[:, :-1], estimate_mask_error(logits, context.valid_mask)], 1)
        matte = self.perception.compute_matte(logits, feature_masks, context)
        return Observation(encoding, matte, scores > self.perception.limits)

    def embed_conditions(self, conditions: Conditions) -> ConditionVectors:
        """Convert `conditions` to vectors. After this, the number of domains appears only in tensor shapes."""
        settings, dtype = self.settings, conditions.latent.dtype
        indices = torch.arange(self.domain_count, device=conditions.target.device)
        strength = conditions.strength[:, None, None, None]
        return ConditionVectors(
            target=(conditions.target[:, None] == indices).to(dtype),
            source=(conditions.source[:, None] == indices).to(dtype),
            latent=settings.latent_limit * torch.tanh(conditions.latent / settings.latent_limit),
            style=self.style(conditions.latent, conditions.target),
            tone_strength=strength.clamp(max=1),  # extrapolated tones are unrealistic
            feature_strength=strength * settings.feature_scale,
        )

    def predict_fields(self, encoding: FaceEncoding, conditions: ConditionVectors) -> DeformationFields:
        """Predict the change of shape, shading and irises. It vanishes if the source is the target."""
        source, target = self._estimate_source(encoding, conditions), conditions.target
        other_sources = source * (1 - target)
        change = other_sources.sum(1, keepdim=True)  # probability that the source is not the target
        magnitude, mode_weights = self._predict_mode_weights(encoding, conditions)

        variation_weights = change * conditions.latent[:, SHAPE_LATENTS]
        closed_form = fields.sum_fields(self.means((target - source) * magnitude), self.variations(variation_weights))
        correction_weights = torch.cat([target * change, other_sources], 1) * magnitude
        learned = fields.sum_fields(self.corrections(correction_weights), self.modes(mode_weights * change))
        retouch = self.retoucher(encoding.pyramid, torch.cat([target, other_sources, 0.3 * mode_weights], 1))
        retouch = RetoucherOutput(*(output * change[:, :, None, None] for output in retouch))
        return DeformationFields(closed_form, learned, retouch, self.iris(source, target))

    def generate_edit(self, encoding: FaceEncoding, conditions: Conditions, parts: Parts = "both") -> Edit:
        name = f"edit_{parts}_{encoding.colors.shape[2]}_{encoding.grid.shape[2]}"
        return self._run_stage(name, self._generate_edit, encoding, self.embed_conditions(conditions), parts)

    def build_edit(
        self,
        encoding: FaceEncoding,
        conditions: ConditionVectors,
        deformation: DeformationFields | None,
        recolor: bool = True,
    ) -> Edit:
        """Render `deformation`, if any, and with `recolor` combine it with the change of tone."""
        tone = encoding.tone
        if recolor:
            tone = torch.lerp(tone, self._predict_tone(encoding, conditions), conditions.tone_strength)
        edit = Edit()
        if deformation:
            edit = render_edit(self.atlas, self.settings, encoding, deformation, tone, conditions.feature_strength)
        if not recolor:
            return limit_highlights(edit, encoding.colors)

        curve, lip_gain = self.perception.complexion(
            encoding.skin_colors, tone, encoding.background_peak, self.settings
        )
        exposure = ((tone[:, :1] + BLACK_OFFSET) / (encoding.tone[:, :1] + BLACK_OFFSET) - 1).clamp(
            max=self.settings.max_exposure
        )
        gain = torch.addcmul(encoding.exposure_mask * exposure, encoding.lips, lip_gain)
        if edit.gain is None or edit.offset is None:
            return Edit(gain, tone=curve)
        gain = torch.addcmul(gain, gain + 1, edit.gain)  # composes the two gains
        return Edit(gain, edit.offset * (gain + 1), edit.flow, curve)  # the gain also applies to the irises' offset

    def compute_code(self, encoding: FaceEncoding, conditions: Conditions) -> Tensor:
        return torch.cat(self._predict_mode_weights(encoding, self.embed_conditions(conditions)), 1)

    def _run_stage[Output](self, name: str, method: Callable[..., Output], *inputs: Any) -> Output:
        """Run a stage in the backend. Settings are constants of a stage, so those that differ change its name."""
        return self.backend.run_stage(name + _describe_settings(self.settings), method, *inputs)

    def _analyze_crop(self, view: Tensor, view_scale: float, context: ContextCrop | None) -> CropAnalysis:
        face = self.measure_face(view, view_scale, context)
        matte = self.perception.compute_matte(face.segmentation.logits, face.segmentation.features, face.context)
        decline_flags = face.decline_scores > self.perception.limits
        return CropAnalysis(self._encode_face(face, view, view_scale), matte, decline_flags)

    def _analyze_in_context(self, view: Tensor, view_scale: float, context: ContextCrop) -> ViewAnalysis:
        face = self.measure_face(view, view_scale, context)
        return ViewAnalysis(self._encode_face(face, view, view_scale), face.segmentation.features, face.decline_scores)

    def _generate_edit(self, encoding: FaceEncoding, conditions: ConditionVectors, parts: Parts) -> Edit:
        deformation = None if parts == "tone" else self.predict_fields(encoding, conditions)
        return self.build_edit(encoding, conditions, deformation, recolor=parts != "features")

    def _encode_face(self, face: FaceMeasurements, view: Tensor, view_scale: float) -> FaceEncoding:
        """Compute the masks and features that all targets share, at the view's size or at the retoucher's."""
        settings, size, scale = self.settings, view.shape[2:], 1 / view_scale
        coarse_size = round(VIEW_SIZE / 2 * view_scale)
        features, _, source_logits = self.classifier(face.texture, face.descriptors)
        colors = to_opponent_colors(view)

        points = face.mesh.points[..., :2] * scale
        grid = canonical.make_canonical_grid(self.perception.mesh.mean, points, coarse_size, scale)
        regions = self.atlas.regions.expand(view.shape[0], -1, -1, -1)
        shading_region, cheeks = sample_bilinear(regions, grid / HEAD_EXTENT).split(1, 1)
        grid = grid / canonical.FRAME_EXTENT

        # The segmentation covers the crop, so it is padded to the view.
        margin = (coarse_size - VIEW_SIZE // 2) // 2
        glasses = F.pad(face.segmentation.glasses, [margin] * 4)
        skin = F.pad(face.segmentation.skin, [margin] * 4, "replicate") * (1 - glasses)
        feature_masks = F.pad(face.segmentation.features, [2 * margin] * 4)
        eyes, irises, lips, teeth = resize_tensor(feature_masks, size).split(1, 1)
        coarse_masks = resize_tensor(feature_masks, (coarse_size, coarse_size))
        coarse_eyes, _, coarse_lips, coarse_teeth = coarse_masks.split(1, 1)

        confidence = self.perception.compute_mesh_confidence(face.mesh)[..., None, None]
        frontal_weight = self.perception.compute_frontal_weight(face.mesh)[..., None, None]
        shading_mask = resize_tensor(shading_region * skin * (confidence * frontal_weight), size) * (1 - teeth)
        lens_mask = 1.5 * canonical.apply_gaussian_blur(glasses, settings.lens_blur * scale)

        stride = size[0] // coarse_size * 2
        bare_skin = skin * (1 - coarse_masks.sum(1, keepdim=True)).relu()
        skin_colors = self.perception.complexion.measure_colors(
            face.tone,
            face.background_peak,
            colors[..., ::stride, ::stride],
            bare_skin[..., ::2, ::2],
            coarse_lips[..., ::2, ::2],
        )
        skin_colors = self.perception.measure_shadow(skin_colors, face.segmentation, face.context)
        relative_colors = compute_relative_colors(resize_tensor(colors, (2 * coarse_size, 2 * coarse_size)), face.tone)
        hints = torch.cat([skin, coarse_eyes + coarse_teeth, coarse_lips + coarse_teeth], 1)
        return FaceEncoding(
            colors=colors,
            exposure_mask=settings.eye_exposure * eyes + settings.teeth_exposure * teeth,
            irises=irises,
            lips=lips,
            shading_mask=shading_mask,
            tint_mask=shading_mask * (1 - eyes),
            grid=grid,
            cheeks=cheeks,
            max_displacement=shading_region * (settings.max_displacement * scale),
            warp_mask=confidence * (1 - lens_mask).clamp(min=0),
            projection=face.mesh.camera[:, :2] * scale,
            tone=face.tone,
            skin_colors=skin_colors,
            background_peak=face.background_peak,
            features=features,
            pyramid=self.retoucher.encode_face(relative_colors, grid, hints),
            source_logits=source_logits,
        )

    def _estimate_source(self, encoding: FaceEncoding, conditions: ConditionVectors) -> Tensor:
        """Return the source as weights `(N, domains)`. An unknown source is predicted, and soft."""
        logits = (encoding.source_logits - self.classifier.margin * conditions.target) * self.settings.source_sharpness
        is_unlabeled = 1 - conditions.source.sum(1, keepdim=True)
        return conditions.source + torch.softmax(logits, 1) * is_unlabeled

    def _predict_tone(self, encoding: FaceEncoding, conditions: ConditionVectors) -> Tensor:
        is_unlabeled = 1 - conditions.source.sum(1, keepdim=True)
        return self.tone(
            encoding.tone,
            encoding.background_peak,
            source=self._estimate_source(encoding, conditions),
            target=conditions.target,
            doubt=(encoding.source_logits.softmax(1) * conditions.target).sum(1, keepdim=True) * is_unlabeled,
            latent=conditions.latent[:, TONE_LATENTS],
            get_typical_chroma=self.perception.complexion.get_typical_chroma,
        )

    def _predict_mode_weights(self, encoding: FaceEncoding, conditions: ConditionVectors) -> tuple[Tensor, Tensor]:
        """Return the magnitude of each face's edit `(N, 1)`, and its weights on the modes `(N, MODE_COUNT)`."""
        features = F.layer_norm(encoding.features, (FEATURE_SIZE,))
        outputs = self.head(torch.cat([features, encoding.source_logits.softmax(1)], 1))
        # Selects the target's row without naming the number of domains, which a traced graph would keep.
        outputs = (conditions.target[:, None] @ outputs.view(outputs.shape[0], -1, 1 + MODE_COUNT))[:, 0]
        magnitude = 1 + self.settings.magnitude_range * torch.tanh(outputs[:, :1])
        return magnitude, torch.tanh(outputs[:, 1:] + conditions.style)


@cache
def _describe_settings(settings: Settings) -> str:
    """Return a suffix that is empty if the stages' `settings` are the defaults."""
    return "" if replace(settings, feature_scale=1.0) == Settings() else "_custom"
