"""`Edit`, the resolution-independent output of every generator, and the resampling functions that apply it.

Normalized coordinates run from -1 to 1 across an image, as in `grid_sample` with `align_corners=False`.
"""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from racegan.models.color import compute_lightness
from racegan.models.constants import cache_tensor, get_channel_constant
from racegan.models.filters import can_use_opencv, compute_second_differences, map_planes

FLOW_INVERSION_ITERATIONS = 6
MAX_CACHED_GRID_PIXELS = 256 * 256
MIN_OPENCV_PIXELS = 64 * 64
MAX_REMAP_SIZE = 32766  # OpenCV's limit


class ToneCurve(NamedTuple):
    """A color mapping for skin: `output = gain * input + table[lightness(input)]`."""

    table: Tensor  # (N, 3, L): RGB offsets for L lightness levels from black to white
    gain: Tensor  # (N, 1, 1, 1)

    def apply(self, pixels: Tensor, skin: Tensor) -> Tensor:
        """Map `pixels` `(N, 3, H, W)`, and blend the result in by the mask `skin` `(N, 1, H, W)`."""
        max_index = self.table.shape[2] - 1
        indices = compute_lightness(pixels).mul_(max_index).add_(0.5).clamp_(0, max_index).long()
        offsets = self.table.gather(2, indices.flatten(2).expand(-1, 3, -1)).view_as(pixels)
        return torch.lerp(pixels, offsets.addcmul_(pixels, self.gain), skin)


class Edit(NamedTuple):
    """A tone curve, a gain, an offset and a warp, applied in that order. A field that is None has no effect.

    The maps cover the generator's view at a low resolution, and are resized to the image that they are applied to.
    """

    gain: Tensor | None = None  # (N, 1 or 3, S, S): a pixel is multiplied by 1 + gain
    offset: Tensor | None = None  # (N, 3, S, S)
    flow: Tensor | None = None  # (N, 2, S, S): backward flow, in normalized coordinates
    tone: ToneCurve | None = None

    def apply(self, pixels: Tensor, skin: Tensor | None = None) -> Tensor:
        """Edit `pixels` `(N, 3, H, W)` in [0, 1]. The tone curve applies within the mask `skin` `(N, 1, H, W)`."""
        size = pixels.shape[2:]
        # Operations are in place, since at full resolution allocation costs more than arithmetic.
        output = pixels.clone() if self.tone is None or skin is None else self.tone.apply(pixels, skin)
        if self.gain is not None:
            output *= resize_tensor(self.gain + 1, size)
        if self.offset is not None:
            output += resize_tensor(self.offset, size)
        if self.flow is not None:
            output = warp_image(output, self.flow)
        return output.clamp_(0, 1)

    def transform_points(self, points: Tensor) -> Tensor:
        """Return the positions of `points` `(N, 2, 1, P)` after the warp, by fixed-point inversion of the flow."""
        if self.flow is None:
            return points
        positions = points
        for _ in range(FLOW_INVERSION_ITERATIONS):
            is_inside = positions.abs().amax(1, keepdim=True) < 1
            positions = points - sample_bilinear(self.flow, positions) * is_inside
        return positions

    def slice_batch(self, batch_slice: slice) -> Edit:
        """Return the edits of a slice of the batch."""
        gain, offset, flow = (None if field is None else field[batch_slice] for field in self[:3])
        tone = self.tone and ToneCurve(self.tone.table[batch_slice], self.tone.gain[batch_slice])
        return Edit(gain, offset, flow, tone)


@cache_tensor
def make_axis(count: int, device: torch.device) -> Tensor:
    """Return the normalized coordinates `(count,)` of pixel centers."""
    return torch.linspace(1 / count - 1, 1 - 1 / count, count, device=device)


def make_identity_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Return the normalized x and y of each pixel, `(1, 2, height, width)`. Do not modify it in place."""
    if height * width > MAX_CACHED_GRID_PIXELS:
        return _create_grid(height, width, device)
    return _get_cached_grid(height, width, device)


def _create_grid(height: int, width: int, device: torch.device) -> Tensor:
    return torch.stack(torch.meshgrid(make_axis(width, device), make_axis(height, device), indexing="xy"))[None]


_get_cached_grid = cache_tensor(_create_grid)


def transform_grid(grid: Tensor, matrix: Tensor) -> Tensor:
    """Apply the affine maps `matrix` `(N, 2, 3)` to `grid` `(1, 2, H, W)`, giving `(N, 2, H, W)`."""
    return (matrix[:, :, :2] @ grid[0].flatten(1) + matrix[:, :, 2:]).unflatten(2, grid.shape[2:])


def sample_bilinear(maps: Tensor, grid: Tensor) -> Tensor:
    """Sample `maps` `(N, C, H, W)` at the normalized coordinates `grid` `(N, 2, h, w)`, with border padding."""
    # Clamping the grid equals padding_mode="border", which is three times slower in ONNX Runtime.
    height, width = maps.shape[2:]
    if height == width:
        grid = grid.clamp(1 / width - 1, 1 - 1 / width)
    else:
        limit = get_channel_constant((1 - 1 / width, 1 - 1 / height), grid.device)
        grid = grid.clamp(-limit, limit)
    return F.grid_sample(maps, grid.permute(0, 2, 3, 1), "bilinear", "zeros", align_corners=False)


def resize_tensor(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize `maps` `(N, C, H, W)` bilinearly to `size` (height, width), antialiased if it shrinks more than 2x."""
    if maps.shape[2:] == size:
        return maps
    antialias = size[0] * 2 < maps.shape[2] or size[1] * 2 < maps.shape[3]
    if not antialias and can_use_opencv(maps) and size[0] * size[1] >= MIN_OPENCV_PIXELS:
        return map_planes(lambda plane, output: cv2.resize(plane, size[::-1], output), maps, size)
    # Single-channel images take PyTorch's faster channels-last kernel. ONNX Runtime parallelizes only over channels.
    planes = maps.flatten(0, 1).unsqueeze(0 if torch.compiler.is_exporting() else 1)
    return F.interpolate(planes, size, mode="bilinear", antialias=antialias).view(-1, maps.shape[1], *size)


def warp_image(pixels: Tensor, flow: Tensor) -> Tensor:
    """Warp `pixels` `(N, C, H, W)` by the backward `flow` `(N, 2, S, S)`.

    Bilinear sampling blurs a pixel according to its fractional offset. A three-tap filter along each axis cancels that
    blur, which is as sharp as bicubic sampling in half the time.
    """
    height, width = pixels.shape[2:]
    pixels_per_unit = get_channel_constant((width / 2, height / 2), flow.device)
    displacement = resize_tensor(flow * pixels_per_unit, (height, width))
    output = _sample_displaced(pixels, displacement)
    fraction = displacement - displacement.floor()
    weight_x, weight_y = (fraction - 1).mul_(fraction).mul_(0.75).split(1, 1)
    curvature_x, curvature_y = compute_second_differences(output)
    return output.addcmul(curvature_x, weight_x).addcmul_(curvature_y, weight_y)


def _sample_displaced(pixels: Tensor, displacement: Tensor) -> Tensor:
    """Sample `pixels` `(N, C, H, W)` bilinearly, at each pixel's position plus its `displacement` `(N, 2, H, W)`."""
    height, width = pixels.shape[2:]
    if not can_use_opencv(pixels, displacement) or max(height, width) > MAX_REMAP_SIZE:
        grid = make_identity_grid(height, width, pixels.device)
        units_per_pixel = get_channel_constant((2 / width, 2 / height), pixels.device)
        return sample_bilinear(pixels, torch.addcmul(grid, displacement, units_per_pixel))
    positions = displacement.numpy().copy()
    positions[:, 0] += np.arange(width, dtype=np.float32)
    positions[:, 1] += np.arange(height, dtype=np.float32)[:, None]
    output = torch.empty(pixels.shape)
    for planes, (x, y), output_planes in zip(pixels.contiguous().numpy(), positions, output.numpy(), strict=True):
        for plane, output_plane in zip(planes, output_planes, strict=True):
            cv2.remap(plane, x, y, cv2.INTER_LINEAR, output_plane, cv2.BORDER_REPLICATE)
    return output


def compute_weighted_mean(maps: Tensor, weight: Tensor) -> Tensor:
    """Return the spatial mean `(N, C, 1, 1)` of `maps` `(N, C, H, W)` under the broadcastable `weight`."""
    return (maps * weight).sum((2, 3), keepdim=True) / (weight.sum((2, 3), keepdim=True) + 1e-6)


def smoothstep(value: Tensor) -> Tensor:
    """Return `3 x^2 - 2 x^3` for `value` clamped to [0, 1]."""
    value = value.clamp(0, 1)
    return value.square() * torch.rsub(value, 3, alpha=2)


def interpolate_ramp(values: Tensor, start: Tensor | float, end: Tensor | float) -> Tensor:
    """Map `values` smoothly from 0 at `start` to 1 at `end`."""
    return smoothstep((values - start) / (end - start))
