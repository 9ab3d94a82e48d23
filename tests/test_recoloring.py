"""Recoloring of shadows, white beards and scalps, and their settings' migration."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import load_face_crop

from racegan.imaging.tensors import to_tensor
from racegan.models.color import compute_lightness, to_opponent_colors, to_rgb
from racegan.models.fast.parsing import PARSER_SIZE, REGIONS
from racegan.models.fast.perception import FaceAnalyzer, Segmentation
from racegan.models.fast.settings import Settings
from racegan.models.generator import ContextCrop
from racegan.models.migration import ADDED_SETTINGS, migrate_options

PALE_SKIN, DARK_SKIN = (0.85, 0.66, 0.56), (0.29, 0.21, 0.19)
WHITE_HAIR, BLOND_HAIR, STUBBLE = (0.88, 0.87, 0.86), (0.8, 0.68, 0.45), (0.68, 0.56, 0.48)
SHADOW, BLACK_HAIR = (0.075, 0.069, 0.068), (0.02, 0.02, 0.02)
CONTEXT_SIZE = PARSER_SIZE + 16
PATCH_CENTER = 32


@pytest.fixture(scope="module")
def analyzer():
    return FaceAnalyzer(Settings())


@pytest.fixture(scope="module")
def legacy_analyzer():
    return FaceAnalyzer(Settings(**ADDED_SETTINGS))


def make_pixel(color):
    return torch.tensor(color)[None, :, None, None]


def make_scene(skin_color, patch_color, patch_height=24, size=CONTEXT_SIZE, **patch_logits):
    """Return the segmentation and the context crop of uniform skin around a patch with its own color and logits."""
    patch = (..., slice(PATCH_CENTER - patch_height // 2, PATCH_CENTER + patch_height // 2), slice(20, 44))
    pixels = make_pixel(skin_color).repeat(1, 1, size, size)
    pixels[patch] = make_pixel(patch_color)
    logits = make_pixel((12.0, -12.0, -12.0, -12.0)).repeat(1, 1, size, size)
    for region, logit in patch_logits.items():
        logits[:, REGIONS.index(region)][patch] = logit
    skin, _, _, glasses = logits[..., :PARSER_SIZE, :PARSER_SIZE].sigmoid().split(1, 1)
    features = torch.zeros(1, 4, 2 * PARSER_SIZE, 2 * PARSER_SIZE)
    return Segmentation(skin, glasses, features, logits), ContextCrop(pixels, (0, 0))


def measure_patch_alpha(analyzer, scene):
    segmentation, context = scene
    return (
        analyzer.compute_matte(segmentation.logits, segmentation.features, context)
        .compute_alpha(context.pixels)[0, 0, PATCH_CENTER, PATCH_CENTER]
        .item()
    )


def recolor_pixels(analyzer, scene, pixels, gain=2.1):
    """Apply to `pixels` the tone curve that multiplies the scene's skin color by `gain`."""
    segmentation, context = scene
    colors = to_opponent_colors(context.pixels[..., :PARSER_SIZE, :PARSER_SIZE])
    tone, background_peak = colors[..., :1, :1], torch.ones(1, 1)
    skin_colors = analyzer.complexion.measure_colors(
        tone, background_peak, colors, segmentation.skin, 0 * segmentation.skin
    )
    skin_colors = analyzer.measure_shadow(skin_colors, segmentation, context)
    curve, _ = analyzer.complexion(skin_colors, gain * tone, background_peak, analyzer.settings)
    return curve.apply(pixels, torch.ones(1))


def test_lightening_lifts_and_colors_a_broad_shadow(analyzer, legacy_analyzer):
    scene = make_scene(DARK_SKIN, SHADOW)
    shadow, skin, black_hair = (
        to_opponent_colors(recolor_pixels(analyzer, scene, make_pixel(color))).flatten()
        for color in (SHADOW, DARK_SKIN, BLACK_HAIR)
    )
    assert shadow[0] > 1.25 * compute_lightness(recolor_pixels(legacy_analyzer, scene, make_pixel(SHADOW)))
    assert float(shadow[1] / shadow[0]) == pytest.approx(float(skin[1] / skin[0]), rel=0.3)
    assert black_hair[0] < 0.025


@pytest.mark.parametrize(
    ("scene_options", "gain"),
    [({"patch_height": 4}, 2.1), ({"beard": 6}, 2.1), ({"skin": -6, "hair": 6}, 2.1), ({"glasses": 6}, 2.1), ({}, 0.7)],
    ids=["brow", "beard", "hair", "sunglasses", "darkening"],
)
def test_tone_curve_adapts_only_to_broad_shadows_on_lightened_skin(analyzer, legacy_analyzer, scene_options, gain):
    scene = make_scene(DARK_SKIN, SHADOW, **scene_options)
    actual = recolor_pixels(analyzer, scene, make_pixel(SHADOW), gain)
    expected = recolor_pixels(legacy_analyzer, scene, make_pixel(SHADOW), gain)
    assert (actual - expected).abs().max() < 0.02


@pytest.mark.parametrize("shadow_lightness", [0.0, 0.01, 0.04, 0.08])
def test_adapted_tone_curve_is_monotonic_with_bounded_gain(analyzer, shadow_lightness):
    scene = make_scene(DARK_SKIN, (shadow_lightness,) * 3)
    levels = torch.linspace(0.01, 1, 100).view(1, 1, 1, -1)
    lightness = compute_lightness(recolor_pixels(analyzer, scene, to_rgb(levels * make_pixel((1.0, 0.0, 0.0)))))
    assert lightness.diff().min() > -0.002
    assert (lightness / levels).max() < 4


def test_matte_excludes_an_undecided_white_beard(analyzer, legacy_analyzer):
    scene = make_scene(PALE_SKIN, WHITE_HAIR, beard=-1.5)
    assert measure_patch_alpha(analyzer, scene) < 0.1
    assert measure_patch_alpha(legacy_analyzer, scene) > 0.9


@pytest.mark.parametrize(
    ("skin_color", "patch_color", "scene_options"),
    [
        (PALE_SKIN, WHITE_HAIR, {"beard": -8}),
        (PALE_SKIN, WHITE_HAIR, {"beard": -2, "patch_height": 2}),
        (PALE_SKIN, WHITE_HAIR, {"beard": -2, "size": PARSER_SIZE}),
        (PALE_SKIN, PALE_SKIN, {"beard": -2}),
        (DARK_SKIN, (0.4, 0.4, 0.4), {"beard": -2}),
        ((0.7, 0.7, 0.7), (0.8, 0.8, 0.8), {"beard": -2}),
    ],
    ids=["glare", "small highlight", "face crop", "skin", "highlight on dark skin", "grayscale"],
)
def test_matte_keeps_skin_that_resembles_a_white_beard(analyzer, skin_color, patch_color, scene_options):
    assert measure_patch_alpha(analyzer, make_scene(skin_color, patch_color, **scene_options)) > 0.9


@pytest.mark.parametrize(("chin_rows", "is_beard"), [((0, 1), True), ((48, 54), False)], ids=["chin", "nose"])
def test_matte_excludes_a_light_beard_in_a_sepia_image(analyzer, monkeypatch, chin_rows, is_beard):
    monkeypatch.setattr("racegan.models.fast.perception.CHIN_ROWS", chin_rows)
    alpha = measure_patch_alpha(analyzer, make_scene((0.75, 0.7, 0.6), (0.8, 0.75, 0.64), beard=-1.5))
    assert alpha == pytest.approx(0 if is_beard else 1, abs=0.1)


def test_doubtful_source_is_not_lightened_past_the_target(translator):
    generator = translator.generator
    crop = generator.resize_to_view(to_tensor([np.asarray(load_face_crop("east_asian"))]))
    encoding = generator.analyze_view(crop).encoding._replace(background_peak=torch.ones(1, 1))
    conditions = translator.make_conditions([translator.make_request("east_asian")])

    def measure_lightening(source_logits):
        edit = generator.generate_edit(encoding._replace(source_logits=torch.tensor([source_logits])), conditions)
        skin = to_rgb(encoding.tone)
        return (compute_lightness(edit.tone.apply(skin, torch.ones(1))) / compute_lightness(skin)).item()

    assert measure_lightening([1.4, -0.9, -1.6]) < 1.02
    assert measure_lightening([4.0, -2.0, -2.0]) > 1.1


def test_matte_covers_a_shaved_scalp(analyzer, legacy_analyzer):
    scene = make_scene(PALE_SKIN, STUBBLE, skin=-2, hair=3)
    assert measure_patch_alpha(analyzer, scene) > 0.7
    assert measure_patch_alpha(legacy_analyzer, scene) < 0.3


@pytest.mark.parametrize(("color", "skin_logit"), [(WHITE_HAIR, -2), (BLOND_HAIR, -4.5)], ids=["thin white", "blond"])
def test_matte_excludes_light_hair(analyzer, color, skin_logit):
    assert measure_patch_alpha(analyzer, make_scene(PALE_SKIN, color, skin=skin_logit, hair=3)) < 0.15


def test_migration_disables_only_the_settings_that_a_file_lacks():
    options = Settings().to_options()
    assert migrate_options("fast", options, 2) == options
    legacy_options = {key: value for key, value in options.items() if key not in ADDED_SETTINGS}
    assert Settings.from_options(migrate_options("fast", legacy_options, 2)) == Settings(**ADDED_SETTINGS)
    assert Settings.from_options(migrate_options("fast", {}, 1)) == replace(Settings(**ADDED_SETTINGS), shadow_lift=0)
    assert migrate_options("paper", {"width": 8}, 2) == {"width": 8}


def test_generator_measures_broad_shadows(translator):
    generator = translator.generator
    crop = generator.resize_to_view(to_tensor([np.asarray(load_face_crop("black"))]))
    crop[..., 95:, :] *= 0.3
    with torch.no_grad():
        skin_colors = generator.analyze_view(crop).encoding.skin_colors
    assert skin_colors.shadow[0, 0, 0] < 0.8 * skin_colors.skin[0, 0, 0]


def test_feature_scale_multiplies_strength(translator, monkeypatch):
    def translate_features(strength):
        return translator.translate(load_face_crop("black"), "white", strength, aligned=True, parts="features")

    expected, unscaled = translate_features(1), translate_features(0.5)
    monkeypatch.setattr(translator.generator, "settings", replace(translator.generator.settings, feature_scale=2))
    assert translate_features(0.5).tobytes() == expected.tobytes()
    assert unscaled.tobytes() != expected.tobytes()
