"""The face parser: segments skin, hair, eyes and mouth in a face crop."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from racegan.models.edit import resize_tensor
from racegan.models.fast.parsing import (
    DECODER_WIDTHS,
    PARSER_SIZE,
    REGIONS,
    Decoder,
    SegmentationHead,
    compute_color_features,
    make_conv_relu,
    upsample_features,
)
from racegan.models.memory_format import to_channels_last

FEATURES = ("eyes", "irises", "lips", "teeth")  # teeth: everything that is visible between the lips
# MobileNetV4-Conv-Small (Qin et al., 2024) up to its third stage. Per block: first kernel, expansion, second kernel.
BLOCKS = ((5, 3, 5), *[(0, 2, 3)] * 4, (3, 4, 0))
STAGE_CHANNELS = (32, 32, 64, 96)


class FaceParserOutput(NamedTuple):
    regions: Tensor  # logits (N, len(REGIONS), PARSER_SIZE, PARSER_SIZE)
    features: Tensor  # logits (N, len(FEATURES), 2 * PARSER_SIZE, 2 * PARSER_SIZE)


class FaceParser(nn.Module):
    """A MobileNetV4 encoder with a feature pyramid decoder, and one head each for `REGIONS` and `FEATURES`."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.ModuleList(
            [
                make_conv_relu(6, 32, 3, 2),
                nn.Sequential(make_conv_relu(32, 32, 3, 2), make_conv_relu(32, 32)),
                nn.Sequential(make_conv_relu(32, 96, 3, 2), make_conv_relu(96, 64)),
                nn.Sequential(*(InvertedBottleneck(96 if i else 64, 96, *block) for i, block in enumerate(BLOCKS))),
            ]
        )
        self.lateral = nn.ModuleList(
            nn.Conv2d(channels, width, 1) for channels, width in zip(STAGE_CHANNELS, DECODER_WIDTHS, strict=False)
        )
        self.decoder = Decoder(len(STAGE_CHANNELS))
        self.detail = nn.Conv2d(3, DECODER_WIDTHS[0], 4, 2, 1)
        self.regions = SegmentationHead(len(REGIONS))
        self.features = SegmentationHead(len(FEATURES))
        self.to(memory_format=torch.channels_last)

    def forward(self, crops: Tensor) -> FaceParserOutput:
        """Segment `crops` `(N, 3, 2 * PARSER_SIZE, 2 * PARSER_SIZE)` in [0, 1]."""
        size = (PARSER_SIZE, PARSER_SIZE)
        features = to_channels_last(compute_color_features(resize_tensor(crops, size), (0, 0)))
        pyramid = []
        for stage, lateral in zip(self.trunk, self.lateral, strict=True):
            features = stage(features)
            pyramid.append(lateral(features))
        decoded = self.decoder(pyramid)
        # Normalized by mean brightness, so that eyes and teeth have the same contrast on dark and light faces.
        normalized = (crops * (2 / (crops.mean((1, 2, 3), keepdim=True) + 0.05))).sub_(2)
        detail = self.detail(normalized.contiguous(memory_format=torch.channels_last))
        detail = detail.add_(upsample_features(decoded, size))
        return FaceParserOutput(self.regions(decoded), self.features(detail))


class InvertedBottleneck(nn.Module):
    """MobileNetV4's universal inverted bottleneck. It has stride 2 if the number of channels changes.

    A kernel size of 0 omits that depthwise convolution.
    """

    def __init__(
        self, in_channels: int, out_channels: int, first_kernel: int, expansion: int, second_kernel: int
    ) -> None:
        super().__init__()
        self.has_residual = in_channels == out_channels
        hidden_channels = in_channels * expansion
        self.body = nn.Sequential()
        if first_kernel:
            self.body.append(
                nn.Conv2d(in_channels, in_channels, first_kernel, 1, first_kernel // 2, groups=in_channels)
            )
        self.body.append(make_conv_relu(in_channels, hidden_channels))
        if second_kernel:
            stride = 1 if self.has_residual else 2
            self.body.append(make_conv_relu(hidden_channels, hidden_channels, second_kernel, stride, hidden_channels))
        self.body.append(nn.Conv2d(hidden_channels, out_channels, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features).add_(features) if self.has_residual else self.body(features)
