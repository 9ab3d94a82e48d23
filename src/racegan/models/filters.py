"""Local image filters. On a CPU without gradients they run in OpenCV, which is several times faster."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from racegan.models.constants import cache_tensor, get_constant

SECOND_DIFFERENCE = (1.0, -2.0, 1.0)


def can_use_opencv(*tensors: Tensor) -> bool:
    """Return whether OpenCV can process `tensors`, which excludes gradients, accelerators and tracing."""
    if torch.compiler.is_compiling():
        return False
    return all(tensor.is_cpu and tensor.dtype == torch.float32 and not tensor.requires_grad for tensor in tensors)


def map_planes(function: Callable[[NDArray[Any], NDArray[Any]], object], maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Call `function(input, output)` on each plane of `maps` `(N, C, H, W)`, and return the outputs `(N, C, *size)`."""
    output = maps.new_empty(*maps.shape[:2], *size)
    input_planes = maps.contiguous().numpy().reshape(-1, *maps.shape[2:])
    for input_plane, output_plane in zip(input_planes, output.numpy().reshape(-1, *size), strict=True):
        function(input_plane, output_plane)
    return output


def compute_box_mean(maps: Tensor, radius: int) -> Tensor:
    """Box-filter `maps` `(N, C, H, W)`, replicating their borders."""
    if can_use_opencv(maps):
        width = 2 * radius + 1
        kernel = np.full(width, 1 / width, np.float32)
        return _filter_separably(maps, kernel, kernel)
    row_matrix, column_matrix = (_get_box_matrix(size, radius, maps.device) for size in maps.shape[2:])
    return row_matrix @ (maps @ column_matrix.T)


def compute_second_differences(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the second differences of `maps` `(N, C, H, W)` along x and along y, replicating their borders."""
    if can_use_opencv(maps):
        kernel, identity = np.array(SECOND_DIFFERENCE, np.float32), np.ones(1, np.float32)
        return _filter_separably(maps, kernel, identity), _filter_separably(maps, identity, kernel)
    channel_count = maps.shape[1]
    kernel_x = get_constant((((SECOND_DIFFERENCE,),),) * channel_count, maps.device)
    return (
        F.conv2d(F.pad(maps, (1, 1, 0, 0), "replicate"), kernel_x, groups=channel_count),
        F.conv2d(F.pad(maps, (0, 0, 1, 1), "replicate"), kernel_x.mT, groups=channel_count),
    )


@cache_tensor
def _get_box_matrix(size: int, radius: int, device: torch.device) -> Tensor:
    """Return the box filter as a matrix `(size, size)`. In ONNX Runtime, a product is much faster than pooling."""
    indices = torch.arange(size, device=device)
    windows = (indices[:, None] + torch.arange(-radius, radius + 1, device=device)).clamp(0, size - 1)
    return (windows[:, :, None] == indices).float().mean(1)


def _filter_separably(maps: Tensor, kernel_x: NDArray[np.float32], kernel_y: NDArray[np.float32]) -> Tensor:
    def filter_plane(plane: NDArray[Any], output: NDArray[Any]) -> None:
        cv2.sepFilter2D(plane, -1, kernel_x, kernel_y, output, borderType=cv2.BORDER_REPLICATE)

    return map_planes(filter_plane, maps, maps.shape[2:])
