"""The hyperparameters of the `fast` generator that are not learned. Every model file stores its own values."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

# The keys under which model files store the fields that have another name here.
STORED_KEYS = {
    "magnitude_range": "push_range",
    "latent_limit": "seed_limit",
    "logit_scale": "firmness",
    "body_logit_scale": "body_firmness",
    "under_hair_logit": "under_hair",
    "max_tone_lightness": "lightest_tone",
    "min_shift": "darkest_shift",
    "max_shift": "lightest_shift",
    "latent_lightness": "seed_lightness",
    "latent_red": "seed_red",
    "latent_yellow": "seed_yellow",
    "full_tone_difference": "distinct_gap",
    "offset_shrinkage": "own_offset_lost",
    "dim_background": "dim_surroundings",
    "bright_background": "bright_surroundings",
    "source_hue_rate": "own_hue_rate",
    "max_source_hue": "most_own_hue",
    "min_saturation": "least_saturation",
    "max_saturation": "most_saturation",
    "hue_correction": "hue_lean",
    "max_hue_correction": "most_lean",
    "grayscale_threshold": "grey_below",
    "max_contrast": "most_contrast",
    "chroma_smoothing": "evening",
    "lip_correction": "lip_share",
    "full_recoloring_shift": "full_recolouring",
    "max_shading": "most_shading",
    "yaw_fade_start": "turned",
    "yaw_fade_end": "in_profile",
    "max_tint": "most_tint",
    "max_displacement": "most_nudge",
    "max_exposure": "most_exposure",
    "iris_full_difference": "iris_gap",
    "min_iris_lightness": "darkest_iris",
    "iris_hue_gain": "iris_hue_reach",
}


@dataclass(frozen=True)
class Settings:
    # Conditioning
    source_sharpness: float = 1.7  # inverse softmax temperature, so that a face already in the target is unchanged
    magnitude_range: float = 0.3  # a face's edit is within 1 +/- this times the mean edit
    latent_limit: float = 2.0  # soft bound on the latent code, in standard deviations

    # Matte
    logit_scale: float = 1.5  # sharpens masks, since partly recolored pixels match neither skin nor background
    body_logit_scale: float = 2  # a further factor in full images, where low probabilities would stain clothes
    hairline_radius: float = 3  # in parser pixels
    under_hair_logit: float = 3.5  # extends the matte under dark hair, where unchanged skin would leave a rim
    scalp_logit: float = 4  # extends the matte under shaved or thin hair, in full images
    white_beard_logit: float = 3.5  # added to the beard's logit at light, unsaturated pixels, in full images
    matte_margin: float = 0.04  # mask values this near to 0 or 1 are saturated
    guide_radius: float = 2  # of the guided filter, in parser pixels
    guide_noise: float = 0.02  # the guided filter ignores smaller color differences

    # Tone. Shifts, differences and margins are in log lightness.
    max_tone_lightness: float = 0.92
    min_shift: float = -0.55
    max_shift: float = 0.9
    latent_lightness: float = 0.085  # change per standard deviation of the latent code, as are the next two
    latent_red: float = 0.015
    latent_yellow: float = 0.012
    full_tone_difference: float = 0.3  # between closer domains, the shift is attenuated
    offset_shrinkage: float = 0.5  # in good light, the fraction of its offset from its domain's mean that a face loses
    doubt_gain: float = 10  # it loses all of it if it is already in the target with a probability of 1 / this
    dim_background: float = 0.4  # the brightest value around an underexposed face
    bright_background: float = 0.7  # and around a well-exposed one
    dark_margin: float = 0.2  # skin darker than the target's lightness plus this keeps part of the source hue
    source_hue_rate: float = 1.5
    max_source_hue: float = 0.6
    min_saturation: float = 0.8  # relative to the target's, as is the next
    max_saturation: float = 1.1
    hue_correction: float = 0.6  # fraction of the distance to the target's hue
    max_hue_correction: float = 0.09
    grayscale_threshold: float = 1 / 12  # relative to the source's saturation; below it, chroma changes fade out
    max_contrast: float = 1.3  # bound on the tone curve's slope in highlights
    shadow_lift: float = 1.0  # at 0, shadows and brows keep their relative depth as skin lightens
    shadow_adaptation: float = 1.0  # at 0, broad shadows that are darker than typical skin are treated as hair
    chroma_smoothing: float = 0.3  # rate at which chroma variation shrinks as skin lightens
    lip_correction: float = 0.5  # fraction of the distance to the typical lip color; 1 would brighten lipstick
    full_recoloring_shift: float = 0.7  # from this shift, highlights and shadows keep none of their source tint

    # Shape, shading and eyes
    feature_scale: float = 1.0  # multiplies the strength of the change in features
    max_shading: float = 0.55  # relative to lightness
    profile_shading: float = 0.3  # fraction of shading applied to a profile, whose eyes would look bruised
    yaw_fade_start: float = 0.57  # sine of the yaw at which shading starts to fade
    yaw_fade_end: float = 0.78
    max_tint: float = 0.09  # relative to red minus blue
    max_displacement: float = 0.02  # of the retoucher, in half crop widths, as are the blurs
    checkerboard_filter: float = 1.0  # fraction of the retoucher's two-pixel pattern that is removed
    field_blur: float = 0.085  # applied away from eyes, nose and lips
    lens_blur: float = 0.06
    eye_exposure: float = 0.65  # fraction of a change in lightness applied to eyes, which would otherwise glare
    teeth_exposure: float = 0.4
    max_exposure: float = 0.25
    iris_full_difference: float = 0.08  # in log blue; small, since blur and lashes hide most of the true difference
    iris_darkening: float = 0.5
    min_iris_lightness: float = 0.08  # relative to the skin's lightness
    iris_hue_gain: float = 1.6  # hue extends further than darkening, since a blue rim is conspicuous

    @classmethod
    def from_options(cls, options: Mapping[str, float]) -> Settings:
        """Create settings from the options in a model file."""
        field_names = {key: name for name, key in STORED_KEYS.items()}
        return cls(**{field_names.get(key, key): value for key, value in options.items()})

    def to_options(self) -> dict[str, float]:
        """Return the options to store in a model file."""
        return {STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}
