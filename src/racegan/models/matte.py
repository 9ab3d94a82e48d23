"""A soft mask that is upsampled to any resolution by the guided filter (He, Sun and Tang, 2010)."""

from typing import NamedTuple

import torch
from torch import Tensor

from racegan.models.edit import resize_tensor
from racegan.models.filters import compute_box_mean


class Matte(NamedTuple):
    """A mask as a local linear function of color. Both maps cover the same area, at their own resolutions."""

    coefficients: Tensor  # (N, 4, H, W), from `fit_guided_filter`
    max_alpha: Tensor  # (N, 1, H', W'): upper bound on the mask

    def slice_batch(self, batch_slice: slice) -> Matte:
        """Return the mattes of a slice of the batch."""
        return Matte(self.coefficients[batch_slice], self.max_alpha[batch_slice])

    def compute_alpha(self, pixels: Tensor) -> Tensor:
        """Return the mask `(N, 1, H, W)` for `pixels` `(N, 3, H, W)`, which cover the same area as the matte."""
        size = pixels.shape[2:]
        alpha = apply_guided_filter(resize_tensor(self.coefficients, size), pixels)
        return torch.minimum(alpha, resize_tensor(self.max_alpha, size)).clamp_(0, 1)


def fit_guided_filter(mask: Tensor, guide: Tensor, radius: int, noise: float) -> Tensor:
    """Regress `mask` on the color of `guide` in each window.

    Args:
        mask: `(N, 1, H, W)`.
        guide: RGB image `(N, 3, H, W)`.
        radius: Window radius in pixels.
        noise: Square root of the ridge term. Smaller color differences are ignored.

    Returns:
        The coefficients of red, green, blue and the constant, `(N, 4, H, W)`.
    """
    channels = torch.cat([guide, mask], 1)
    # The upper triangle of the second moments of red, green, blue and the mask, by rows.
    moments = torch.cat([channels, *(channels[:, row, None] * channels[:, row:] for row in range(3))], 1)
    means, *moment_rows = compute_box_mean(moments, radius).split([4, 4, 3, 2], 1)
    (rr, rg, rb, rm), (gg, gb, gm), (bb, bm) = (
        (moment_row - means[:, row, None] * means[:, row:]).split(1, 1) for row, moment_row in enumerate(moment_rows)
    )
    rr, gg, bb = rr + noise**2, gg + noise**2, bb + noise**2

    # Gaussian elimination of the symmetric 3x3 system: first red, then green.
    rg_ratio, rb_ratio = rg / rr, rb / rr
    gg, gb, gm = gg - rg * rg_ratio, gb - rg * rb_ratio, gm - rm * rg_ratio
    bb, bm = bb - rb * rb_ratio, bm - rm * rb_ratio
    gb_ratio = gb / gg
    blue = (bm - gm * gb_ratio) / (bb - gb * gb_ratio)
    green = gm / gg - gb_ratio * blue
    red = rm / rr - rg_ratio * green - rb_ratio * blue

    slopes = torch.cat([red, green, blue], 1)
    intercept = means[:, 3:] - (slopes * means[:, :3]).sum(1, keepdim=True)
    return compute_box_mean(torch.cat([slopes, intercept], 1), radius)


def apply_guided_filter(coefficients: Tensor, pixels: Tensor) -> Tensor:
    """Return the mask `(N, 1, H, W)` that `coefficients` `(N, 4, H, W)` predict for `pixels` `(N, 3, H, W)`."""
    red, green, blue, intercept = coefficients.split(1, 1)
    red_pixels, green_pixels, blue_pixels = pixels.split(1, 1)
    return torch.addcmul(intercept, red, red_pixels).addcmul_(green, green_pixels).addcmul_(blue, blue_pixels)
