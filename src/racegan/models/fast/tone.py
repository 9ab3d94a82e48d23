"""Measurement of a face's skin tone, and its mapping to the tone of another domain."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from racegan.models.color import BLACK_OFFSET
from racegan.models.constants import get_constant
from racegan.models.edit import compute_weighted_mean, smoothstep
from racegan.models.fast.settings import Settings


def measure_tone(colors: Tensor, weight: Tensor) -> Tensor:
    """Return a robust weighted mean `(N, 3, 1, 1)` of opponent `colors` `(N, 3, H, W)`.

    Two iterations of reweighting (Geman-McClure) discount outliers such as highlights and the frames of glasses.
    """
    tone = compute_weighted_mean(colors, weight)
    for _ in range(2):
        squared_distance = (colors - tone).square().sum(1, keepdim=True) / (tone[:, :1] / 4 + BLACK_OFFSET).square()
        tone = compute_weighted_mean(colors, weight / (1 + squared_distance).square())
    return tone


def compute_tone_features(tone: Tensor) -> Tensor:
    """Convert `tone` `(N, 3, 1, 1)` to `(N, 3)`: log lightness, and both chroma channels divided by lightness."""
    lightness = tone[:, :1, 0, 0] + BLACK_OFFSET
    return torch.cat([torch.log(lightness), tone[:, 1:, 0, 0] / lightness], 1)


class ToneMap(nn.Module):
    """Shifts a tone by the difference between domain means, with corrections for exposure and illumination."""

    means: Tensor  # (domains, 3): mean tone features
    exposed_levels: Tensor  # (domains, 1): mean log lightness in well-exposed images

    def __init__(self, domain_count: int, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("means", torch.zeros(domain_count, 3))
        self.register_buffer("exposed_levels", torch.zeros(domain_count, 1))

    def compute_exposure_weight(self, background_peak: Tensor) -> Tensor:
        """Return a value near 1 if the background reaches white, in which case dark skin is not merely underexposed."""
        low, high = self.settings.dim_background, self.settings.bright_background
        return smoothstep((background_peak - low) / (high - low))

    def forward(
        self,
        tone: Tensor,
        background_peak: Tensor,
        source: Tensor,
        target: Tensor,
        doubt: Tensor,
        latent: Tensor,
        get_typical_chroma: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Return the target tone `(N, 3, 1, 1)`.

        Args:
            tone: The face's tone, `(N, 3, 1, 1)`.
            background_peak: The brightest value around the face, `(N, 1)`.
            source: Weights over source domains, `(N, domains)`.
            target: Weights over target domains, `(N, domains)`.
            doubt: The probability that the face is already in the target, `(N, 1)`. It is 0 for a labeled face.
            latent: Random variation of the tone features, in standard deviations, `(N, 3)`.
            get_typical_chroma: Maps lightness `(...)` to the typical relative chroma of skin `(..., 2)`.
        """
        settings, features = self.settings, compute_tone_features(tone)
        source_mean, target_mean = source @ self.means, target @ self.means
        mean_shift = (target_mean - source_mean)[:, :1]
        attenuation = (mean_shift.abs() / settings.full_tone_difference).clamp(max=1)
        change = 1 - (source * target).sum(1, keepdim=True)
        latent_std = get_constant((settings.latent_lightness, settings.latent_red, settings.latent_yellow), tone.device)
        noise = change * latent * latent_std

        # Lightness. In good light, a face that is far from the target's tone shifts more, and a near one less.
        source_level, target_level = source @ self.exposed_levels, target @ self.exposed_levels
        # An offset from a doubtful source means nothing, so such a face moves to the target's tone, and not past it.
        offset_retention = (1 - settings.offset_shrinkage) * (1 - smoothstep(doubt * settings.doubt_gain))
        exposed_shift = target_level - features[:, :1] + offset_retention * (features[:, :1] - source_level)
        shift = torch.lerp(mean_shift, exposed_shift, self.compute_exposure_weight(background_peak)) * attenuation
        shift = shift.clamp(settings.min_shift, settings.max_shift) + noise[:, :1]
        lightness = self._shift_lightness(tone[:, 0, 0], shift)

        # Chroma. Lighter skin is less saturated, so every chroma is first rescaled to the new lightness.
        levels = [
            tone[:, 0, 0],
            source_mean[:, :1].exp() - BLACK_OFFSET,
            target_mean[:, :1].exp() - BLACK_OFFSET,
            lightness,
        ]
        old_typical, new_typical = get_typical_chroma(torch.cat(levels, 1)).split([3, 1], 1)
        chromas = torch.stack([features, source_mean, target_mean], 1)[..., 1:] * new_typical / old_typical
        chroma, source_chroma, target_chroma = chromas.unbind(1)
        # A desaturated image receives less of the change, and a grayscale one none.
        saturation = (_compute_norm(chroma) / _compute_norm(source_chroma)).clamp(max=1)
        chroma = chroma + (target_chroma - source_chroma + noise[:, 1:]) * saturation.sqrt()

        # Hue. A cast that is unnoticeable on light skin is olive or violet on dark skin, so it moves to the target's.
        # Skin that stays darker than the target's keeps more of the source hue, since dark pink looks mauve.
        source_weight = (
            target_level + settings.dark_margin - torch.log(lightness + BLACK_OFFSET)
        ) * settings.source_hue_rate
        source_weight = source_weight.clamp(0.0, settings.max_source_hue) * (mean_shift > 0)
        chroma = self._correct_hue(chroma, torch.lerp(target_chroma, source_chroma, source_weight), attenuation)
        chroma = torch.lerp(features[:, 1:], chroma, smoothstep(saturation / settings.grayscale_threshold))
        return torch.cat([lightness, chroma * (lightness + BLACK_OFFSET)], 1)[:, :, None, None]

    def _shift_lightness(self, lightness: Tensor, log_shift: Tensor) -> Tensor:
        """Apply `log_shift`, saturating smoothly at `max_tone_lightness`."""
        step = (lightness + BLACK_OFFSET) * (torch.exp(log_shift) - 1)
        headroom = (self.settings.max_tone_lightness - lightness).clamp(min=0.01)
        return lightness + torch.where(step > 0, headroom * torch.tanh(step / headroom), step).clamp(min=-lightness)

    def _correct_hue(self, chroma: Tensor, reference: Tensor, attenuation: Tensor) -> Tensor:
        """Move `chroma` toward the hue of `reference` by a bounded step, so that colored light stays colored."""
        settings = self.settings
        saturation = _compute_norm(chroma) / _compute_norm(reference)
        typical_chroma = reference * saturation.clamp(settings.min_saturation, settings.max_saturation)
        step = (typical_chroma - chroma) * (settings.hue_correction * attenuation)
        return chroma + step * (settings.max_hue_correction / _compute_norm(step)).clamp(max=1)


def _compute_norm(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(1, keepdim=True) + 1e-10).sqrt()
