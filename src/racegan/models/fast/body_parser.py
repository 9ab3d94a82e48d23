"""The body parser: segments one person's skin in a context crop, among clothes and other people."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from racegan.models.constants import get_channel_constant
from racegan.models.edit import make_identity_grid
from racegan.models.fast.parsing import (
    DECODER_WIDTHS,
    PARSER_SIZE,
    REGIONS,
    Decoder,
    SegmentationHead,
    compute_color_features,
    make_conv_relu,
)
from racegan.models.memory_format import to_channels_last
from racegan.utils.devices import has_bfloat16
from racegan.utils.stages import EAGER_BACKEND, Backend

# Output channels after REGIONS: the whole person; any person's skin; whether skin at a pixel belongs to this person.
PERSON_CHANNEL, ANY_SKIN_CHANNEL, OWNERSHIP_CHANNEL = range(len(REGIONS), len(REGIONS) + 3)
STAGES = ((64, 2), (128, 2), (256, 6), (512, 2))  # channels and depth of ConvNeXt-Pico (Liu et al., 2022)
FINE_CHANNELS = 32
HINT_CHANNELS = 6  # color relative to the face, and position relative to the face


class BodyParser(nn.Module):
    """A ConvNeXt encoder with a feature pyramid decoder. Attribute names are keys of the bundled weights."""

    def __init__(self) -> None:
        super().__init__()
        channels = [stage_channels for stage_channels, _ in STAGES]
        self.stem = nn.Sequential(nn.Conv2d(3, channels[0], 4, 4), LayerNorm2d(channels[0]))
        self.fine = make_conv_relu(3 + HINT_CHANNELS, FINE_CHANNELS, 3, 2)
        self.told = nn.Conv2d(FINE_CHANNELS, channels[0], 3, 2, 1)  # projects the hints into the pretrained trunk
        self.trunk = nn.ModuleList()
        for in_channels, (out_channels, depth) in zip([0, *channels], STAGES, strict=False):
            layers = [LayerNorm2d(in_channels), Downsample(in_channels, out_channels, 2, 2)] if in_channels else []
            self.trunk.append(nn.Sequential(*layers, *(ConvNeXtBlock(out_channels) for _ in range(depth))))
        self.norms = nn.ModuleList(map(LayerNorm2d, channels))
        self.lateral = nn.ModuleList(
            nn.Conv2d(in_channels + HINT_CHANNELS * (level > 2), width, 1)
            for level, (in_channels, width) in enumerate(zip([FINE_CHANNELS, *channels], DECODER_WIDTHS, strict=True))
        )
        # Self-attention, since a hand can be further from its face than the convolutions' receptive field.
        self.relate = nn.Sequential()
        for _ in range(2):
            self.relate.append(
                nn.TransformerEncoderLayer(DECODER_WIDTHS[3], 4, 128, dropout=0, batch_first=True, norm_first=True)
            )
        self.decoder = Decoder(len(DECODER_WIDTHS))
        self.head = SegmentationHead(OWNERSHIP_CHANNEL)
        self.to(memory_format=torch.channels_last)

    def prepare_for_inference(self, device: torch.device) -> BodyParser:
        """Move to `device` and freeze. The MLPs dominate the run time, so they use bfloat16 where it is native."""
        self.to(device, torch.float32).to(memory_format=torch.channels_last)
        for module in self.modules():
            if isinstance(module, ConvNeXtBlock) and has_bfloat16(device):
                module.mix.bfloat16()
        return self.eval().requires_grad_(False)

    def forward(self, images: Tensor, corner: tuple[int, int], backend: Backend = EAGER_BACKEND) -> Tensor:
        """Segment the person whose face crop starts at the row and column `corner` of `images` `(N, 3, H, W)`.

        Returns:
            Logits `(N, len(REGIONS) + 3, H, W)`.
        """
        positions = _encode_positions(images, corner).expand(len(images), -1, -1, -1)
        inputs = torch.cat([compute_color_features(images, corner), positions], 1)
        return backend.run_stage("body_parser", self._compute_logits, inputs)

    def _compute_logits(self, inputs: Tensor) -> Tensor:
        inputs = to_channels_last(inputs)
        fine_features = self.fine(inputs)
        features = self.stem(inputs[:, :3]) + self.told(fine_features)
        pyramid = [self.lateral[0](fine_features)]
        for level, (stage, norm, lateral) in enumerate(zip(self.trunk, self.norms, self.lateral[1:], strict=True), 1):
            features = stage(features)
            lateral_input = norm(features)
            if level > 2:
                stride = 2 << level
                lateral_input = torch.cat([lateral_input, inputs[:, 3:, ::stride, ::stride]], 1)
            pyramid.append(lateral(lateral_input))
        tokens = self.relate(pyramid[3].flatten(2).mT)
        pyramid[3] = tokens.mT.unflatten(2, pyramid[3].shape[2:])
        logits = self.head(self.decoder(pyramid))
        # The head predicts every channel but the first: this person's skin is the conjunction of the last two.
        skin_logits = logits[:, -2:].amin(1, keepdim=True)
        return torch.cat([skin_logits, logits], 1)


def _encode_positions(images: Tensor, corner: tuple[int, int]) -> Tensor:
    """Return each pixel's proximity to the face and its x and y offset from it, `(1, 3, H, W)`."""
    (height, width), (top, left), device = images.shape[2:], corner, images.device
    center = get_channel_constant((left + (PARSER_SIZE - width) / 2, top + (PARSER_SIZE - height) / 2), device)
    coordinates = make_identity_grid(height, width, device) * get_channel_constant((width / 2, height / 2), device)
    offsets = (coordinates - center) / PARSER_SIZE
    proximity = torch.exp(-4 * offsets.square().sum(1, keepdim=True).clamp(max=5))
    return 2 * torch.cat([proximity, torch.tanh(offsets / 1.5)], 1)


class LayerNorm2d(nn.LayerNorm):
    """Layer normalization over the channels of `(N, C, H, W)`."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, 1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Downsample(nn.Conv2d):
    """A strided convolution that pads an odd height or width. The padding of an even one is not read."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(F.pad(features, (0, 1, 0, 1), "replicate"))


class ConvNeXtBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(channels))  # layer scale
        self.spread = nn.Conv2d(channels, channels, 7, padding=3, groups=channels)  # depthwise convolution
        self.mix = nn.Sequential(  # MLP
            nn.LayerNorm(channels, 1e-6),
            nn.Linear(channels, 4 * channels),
            nn.GELU(),
            nn.Linear(4 * channels, channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        mlp_dtype = next(self.mix.parameters()).dtype
        residual = self.mix(self.spread(features).permute(0, 2, 3, 1).to(mlp_dtype))
        return torch.addcmul(features, residual.to(features.dtype).permute(0, 3, 1, 2), self.scale[:, None, None])
