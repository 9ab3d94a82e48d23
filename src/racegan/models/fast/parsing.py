"""The input features, output regions and decoder that the face parser and the body parser share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from racegan.models.constants import cache_tensor, get_channel_constant
from racegan.models.edit import compute_weighted_mean, make_identity_grid
from racegan.models.memory_format import to_contiguous

PARSER_SIZE = 64  # pixels per crop width in a parser's input
REGIONS = ("skin", "hair", "beard", "glasses")  # of the selected person only; glasses are lenses that hide the eyes
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
DECODER_WIDTHS = (16, 32, 48, 64, 64)  # channels at strides 2 to 32


def normalize_imagenet(images: Tensor) -> Tensor:
    """Normalize `images` `(N, 3, H, W)` in [0, 1] for a network that was pretrained on ImageNet."""
    mean = get_channel_constant(IMAGENET_MEAN, images.device)
    return (images - mean) / get_channel_constant(IMAGENET_STD, images.device)


def compute_color_features(images: Tensor, corner: tuple[int, int]) -> Tensor:
    """Return `(N, 6, H, W)`: the normalized color of each pixel, then its log ratio to the face's color.

    Args:
        images: `(N, 3, H, W)` in [0, 1].
        corner: Top row and left column of the face crop in `images`.
    """
    top, left = corner
    log_colors = torch.log(images + 0.06)
    face_crop = log_colors[..., top : top + PARSER_SIZE, left : left + PARSER_SIZE]
    log_ratios = log_colors - compute_weighted_mean(face_crop, _get_center_weights(images.device))
    lightness = log_ratios.mean(1, keepdim=True)
    return torch.cat([normalize_imagenet(images), lightness, 6 * (log_ratios[:, ::2] - lightness)], 1)


def upsample_features(features: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize `features` bilinearly to `size`. ONNX Runtime has a faster kernel for a constant factor."""
    (height, width), (target_height, target_width) = features.shape[2:], size
    if isinstance(height, int) and (2 * height, 2 * width) == (target_height, target_width):
        return F.interpolate(features, scale_factor=2, mode="bilinear")
    return F.interpolate(features, size, mode="bilinear")


def make_conv_relu(
    in_channels: int, out_channels: int, kernel_size: int = 1, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


class Decoder(nn.Module):
    """The top-down path of a feature pyramid with `level_count` levels of `DECODER_WIDTHS` channels."""

    def __init__(self, level_count: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            nn.Sequential(nn.ReLU(), make_conv_relu(width, width, 3), nn.Conv2d(width, finer_width, 1))
            for width, finer_width in zip(DECODER_WIDTHS[1:level_count], DECODER_WIDTHS, strict=False)
        )

    def forward(self, pyramid: Sequence[Tensor]) -> Tensor:
        """Merge `pyramid`, ordered from fine to coarse, into one map at the finest level."""
        features = pyramid[-1]
        for step, skip in zip(self.steps[::-1], pyramid[-2::-1], strict=True):
            features = skip + upsample_features(step(features), skip.shape[2:])
        return features


class SegmentationHead(nn.Module):
    """Predicts `class_count` logits at twice the resolution of the decoder's output."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.hidden = make_conv_relu(DECODER_WIDTHS[0], DECODER_WIDTHS[0], 3)
        self.last = nn.Conv2d(DECODER_WIDTHS[0], 4 * class_count, 1)

    def forward(self, features: Tensor) -> Tensor:
        return F.pixel_shuffle(to_contiguous(self.last(self.hidden(features.relu()))), 2)


@cache_tensor
def _get_center_weights(device: torch.device) -> Tensor:
    return torch.exp(-6 * make_identity_grid(PARSER_SIZE, PARSER_SIZE, device).square().sum(1, keepdim=True))
