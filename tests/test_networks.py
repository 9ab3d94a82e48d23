"""The building blocks of the `fast` generator and of its losses."""

import numpy as np
import pytest
import torch
from helpers import compute_abs_difference, load_face_crop
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional as F
from torchvision.transforms.functional import to_tensor

from racegan.models.edit import Edit, make_identity_grid, resize_tensor, sample_bilinear
from racegan.models.fast.canonical import apply_gaussian_blur
from racegan.models.fast.fields import FIELD_SIZE, FieldBank, extract_symmetric_half, sum_fields
from racegan.models.fast.retoucher import WIDTHS, FeaturePyramid, Retoucher
from racegan.models.fast.source_classifier import SourceClassifier
from racegan.training.augment import flip_randomly, rotate_images
from racegan.training.fast.feature_shift import FeatureShiftLoss, TranslationLabels
from racegan.training.fast.muon import ConvolutionMuon
from racegan.training.fast.regression import DomainRegression


@given(height=st.integers(1, 40), width=st.integers(1, 40), seed=st.integers(0, 99))
def test_sample_bilinear_matches_border_padding(height, width, seed):
    rng = torch.Generator().manual_seed(seed)
    maps, grid = torch.rand(2, 3, height, width, generator=rng), torch.randn(2, 2, 5, 7, generator=rng)
    expected = F.grid_sample(maps, grid.permute(0, 2, 3, 1), "bilinear", "border", align_corners=False)
    assert torch.allclose(sample_bilinear(maps, grid), expected, atol=1e-4)


@pytest.mark.parametrize("shift_pixels", [(0.5, 0.0), (-1.5, 2.5), (0.25, -0.8)])
def test_warp_is_as_sharp_as_bicubic(shift_pixels):
    image = torch.rand(1, 3, 60, 90, generator=torch.Generator().manual_seed(0)) / 2 + 0.25
    flow = (torch.tensor(shift_pixels) / torch.tensor([45, 30]))[None, :, None, None].expand(-1, -1, 8, 8)
    grid = make_identity_grid(60, 90, image.device) + resize_tensor(flow, (60, 90))
    bicubic = F.grid_sample(image, grid.permute(0, 2, 3, 1), "bicubic", "border", align_corners=False)
    actual = Edit(flow=flow).apply(image)
    assert actual.std().item() == pytest.approx(bicubic.std().item(), rel=0.05)
    assert (actual - bicubic).abs().mean() < 0.6 * (sample_bilinear(image, grid) - bicubic).abs().mean()


def test_tensor_cached_in_inference_mode_supports_autograd():
    with torch.inference_mode():
        apply_gaussian_blur(torch.ones(1, 1, 9, 9), 0.123)
    maps = torch.ones(1, 1, 9, 9, requires_grad=True)
    apply_gaussian_blur(maps, 0.123).sum().backward()
    assert maps.grad.sum().item() == pytest.approx(81)


def test_sum_fields_adds_levels_and_mirrors_horizontal_flow():
    bank = FieldBank(1, (16, FIELD_SIZE)).requires_grad_(False)
    bank.levels[0].fill_(1)
    bank.levels[1].fill_(2)
    fields = sum_fields(bank(torch.ones(1, 1)), bank(torch.full((1, 1), 2.0)))
    assert fields[0, :, 0, 0].tolist() == [9, 9, 9, 9]
    assert fields[0, :, 0, -1].tolist() == [-9, 9, 9, 9]
    assert extract_symmetric_half(fields).equal(fields[..., : FIELD_SIZE // 2])


def test_augmentations_flip_half_and_rotate():
    torch.manual_seed(0)
    images = torch.rand(1, 1, 4, 4).expand(400, -1, -1, -1)
    is_flipped = (flip_randomly(images) == images.flip(3)).flatten(1).all(1)
    assert is_flipped.float().mean().item() == pytest.approx(0.5, abs=0.1)
    torch.testing.assert_close(rotate_images(images[:1], torch.tensor([90.0])), images[:1].rot90(1, (2, 3)))


def test_feature_shift_loss_follows_domain_and_not_covariates():
    torch.manual_seed(0)
    domains, genders = torch.arange(3000) % 3, torch.arange(3000) % 2
    smile = torch.randn(3000, 1) + 2 * (domains == 1)[:, None]  # one domain smiles more
    centers, smile_direction = torch.randn(3, 32), torch.randn(1, 32)
    features = centers[domains] + smile * smile_direction + torch.randn(3000, 32)
    shift_loss = FeatureShiftLoss(3, 32)
    shift_loss.fit_statistics(features, DomainRegression(domains, 3, smile), genders)
    labels, inputs = TranslationLabels(domains[::3], domains[1::3], genders[::3]), features[::3]
    ideal = inputs + centers[1] - centers[0]
    smiling = ideal + 2 * smile_direction
    collapsed = centers[1].expand_as(inputs)

    def compute_term(name, outputs):
        return shift_loss(inputs, outputs, labels)[0][name]

    for outputs in (inputs, smiling, collapsed):
        assert compute_term("identity", outputs) > compute_term("identity", ideal) + 0.3
    assert shift_loss.compute_target_rate(ideal, labels.target) > 0.9
    assert shift_loss.compute_target_rate(inputs, labels.target) < 0.1
    shift_loss.update_bias(shift_loss(inputs, smiling, labels)[1], labels)
    assert compute_term("artefact", smiling) > compute_term("artefact", ideal) + 0.3


def test_feature_shift_loss_downweights_overlapping_domains():
    torch.manual_seed(0)
    domains = torch.arange(4000) % 4
    centers = torch.eye(4, 16) * 6
    centers[3] = centers[2] + torch.eye(16)[9] * 0.7
    features = centers[domains] + torch.randn(4000, 16)
    shift_loss = FeatureShiftLoss(4, 16)
    shift_loss.fit_statistics(features, DomainRegression(domains, 4, torch.randn(4000, 1)), torch.zeros_like(domains))

    def compute_untranslated_loss(source, target):
        labels = TranslationLabels(torch.tensor([source]), torch.tensor([target]), torch.tensor([0]))
        return shift_loss(centers[[source]], centers[[source]], labels)[0]["arrival"]

    assert compute_untranslated_loss(2, 3) < 0.1 * compute_untranslated_loss(0, 1)


@pytest.mark.parametrize(("name", "target"), [("white_men", "black"), ("black", "east_asian")])
def test_latent_code_varies_shape(translator, name, target):
    generator, count = translator.generator, 12
    encoding = generator.analyze_view(
        generator.resize_to_view(to_tensor(load_face_crop(name)).repeat(count, 1, 1, 1))
    ).encoding
    conditions = translator.make_conditions([translator.make_request(target, 1, seed) for seed in range(count)])
    flow = generator.generate_edit(encoding, conditions).flow
    assert flow.std(0).max() * 112 > 0.7  # in pixels of a 224-pixel crop


@pytest.mark.parametrize("name", ["white_women", "east_asian"])
def test_skin_colored_background_changes_less_than_skin(translator, name):
    pixels = np.array(load_face_crop(name))
    background = (np.ptp(pixels, axis=2) < 14) & (pixels.min(2) > 170)
    background[:170, 50:174] = False
    cheek = np.s_[90:115, 50:75]
    pixels[background] = pixels[cheek].mean((0, 1)) * 0.9
    difference = compute_abs_difference(translator.translate(Image.fromarray(pixels), "black", aligned=True), pixels)
    assert difference[background].mean() < 0.3 * difference[cheek].mean()


def test_convolution_muon_matches_muon_on_matrix():
    torch.manual_seed(0)
    initial_kernel = torch.randn(4, 3, 3, 3)
    kernel = initial_kernel.contiguous(memory_format=torch.channels_last).requires_grad_()
    matrix = initial_kernel.flatten(1).clone().requires_grad_()
    matrix.grad = torch.randn(4, 27)
    kernel.grad = matrix.grad.view(4, 3, 3, 3).clone()
    ConvolutionMuon([kernel], 0.1, 0.02, 0.9).step()
    torch.optim.Muon([matrix], 0.1, 0.02, 0.9).step()
    assert (kernel - initial_kernel).abs().mean() > 0.005
    assert torch.allclose(kernel.flatten(1), matrix, atol=2e-3)


@pytest.mark.parametrize(("median_margin", "expected"), [(-1, 0), (1.5, 0), (3, 1), (9, 2)])
def test_calibrate_margin_shrinks_when_domains_overlap(median_margin, expected):
    classifier, domains = SourceClassifier(3), torch.arange(9) % 3
    classifier.calibrate_margin(F.one_hot(domains) * float(median_margin) + torch.arange(9)[:, None], domains)
    assert classifier.margin.item() == expected


@pytest.mark.parametrize(("checkerboard_filter", "has_pattern"), [(0.0, True), (1.0, False)])
def test_retoucher_filter_removes_checkerboard(checkerboard_filter, has_pattern):
    torch.manual_seed(0)
    retoucher = Retoucher(4, checkerboard_filter)
    torch.nn.init.normal_(retoucher.out.weight)
    pyramid = FeaturePyramid(*(torch.ones(1, width, 32 >> level, 32 >> level) for level, width in enumerate(WIDTHS)))
    light = retoucher(pyramid, torch.ones(1, 4)).light[..., 28:36, 28:36]
    assert (light.std().item() > 1e-3) is has_pattern
    assert light.mean().abs() > 0.1
