"""Learned displacement and shading fields in canonical space.

All faces share them, and they are mirror-symmetric, which prevents per-image artifacts.
"""

import torch
from torch import Tensor, nn

from racegan.models.constants import get_channel_constant
from racegan.models.edit import resize_tensor

FIELD_SIZE = 64
# The channels are x, y and z displacement, and lightness.
SHAPE_CHANNELS = slice(0, 3)
LIGHT_CHANNEL = slice(3, 4)
CHANNEL_SCALES = (0.02, 0.02, 0.02, 0.12)  # a value of 1 is about equally visible in each channel
MIRROR_SIGNS = (-1.0, 1.0, 1.0, 1.0)


class FieldBank(nn.Module):
    """`count` fields, each a sum over the resolutions `sizes`. Only their left halves are stored."""

    def __init__(self, count: int, sizes: tuple[int, ...], init_std: float = 0) -> None:
        super().__init__()
        channel_count = len(CHANNEL_SCALES)
        self.levels = nn.ParameterList(torch.randn(count, channel_count, size, size // 2) * init_std for size in sizes)

    def forward(self, weights: Tensor) -> dict[int, Tensor]:
        """Combine the fields linearly by `weights` `(N, count)`, giving `(N, 4, size, size / 2)` for each size."""
        # The shape omits `count`, so that one traced graph serves any number of domains.
        return {
            level.shape[2]: (weights @ level.reshape(-1, level[0].numel())).unflatten(1, level.shape[1:])
            for level in self.levels
        }


def sum_fields(*pyramids: dict[int, Tensor]) -> Tensor:
    """Sum outputs of `FieldBank` from coarse to fine, and mirror them into `(N, 4, FIELD_SIZE, FIELD_SIZE)`."""
    total = None
    for size in sorted({size for pyramid in pyramids for size in pyramid}):
        if total is not None:
            total = resize_tensor(total, (size, size // 2))
        for pyramid in pyramids:
            if size in pyramid:
                total = pyramid[size] if total is None else total + pyramid[size]
    assert total is not None
    total = resize_tensor(total, (FIELD_SIZE, FIELD_SIZE // 2))
    return torch.cat([total, _mirror_fields(total)], 3)


def extract_symmetric_half(fields: Tensor) -> Tensor:
    """Return the left half of the symmetric part of `fields` `(N, 4, S, S)`, as a `FieldBank` stores it."""
    return (fields + _mirror_fields(fields))[..., : fields.shape[3] // 2] / 2


def _mirror_fields(fields: Tensor) -> Tensor:
    return fields.flip(3) * get_channel_constant(MIRROR_SIGNS, fields.device)
