"""The choice of a device and a batch size for each piece of work.

The generator has many small operations, whose launch time an accelerator recovers only in a large batch. Full images
are detected and rendered on the CPU in any case, where they can use one thread each.
"""

import copy
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import torch

from racegan.inference.prepared_image import make_batch_slices
from racegan.models.generator import Generator
from racegan.utils.devices import CPU, select_device
from racegan.utils.onnx_runtime import create_cpu_backend
from racegan.utils.stages import EAGER_BACKEND

MIN_CROP_PIXELS = 256 * 256  # the networks take as long for any smaller crop
CPU_BATCH_SIZE = 8  # larger batches exceed the cache
SMALL_ACCELERATOR_BATCH_SIZE, LARGE_ACCELERATOR_BATCH_SIZE = 64, 256
LARGE_ACCELERATOR_BYTES = 15 * 2**30
MIN_ACCELERATOR_CROPS = 32  # with `auto`, fewer are translated on the CPU

_accelerator_lock = threading.Lock()


class Placement(NamedTuple):
    """A generator, and the device that holds its weights."""

    generator: Generator
    device: torch.device

    def split_crops(self, crop_count: int, height: int, width: int) -> list[slice]:
        """Split crops of one size into batches that suit the device."""
        return make_batch_slices(crop_count, get_batch_pixels(self.device) // max(height * width, MIN_CROP_PIXELS))

    def lock_device(self) -> AbstractContextManager[Any]:
        """Return a context that admits one thread at a time to an accelerator, which bounds its memory use."""
        return nullcontext() if self.device.type == "cpu" else _accelerator_lock


class DeviceSelector:
    """Places all work on the device ``name`` or, if that is ``"auto"``, only the work that is faster there.

    Attributes:
        batch_device: The device for large batches of crops.
        default_placement: Where all other work runs.
    """

    def __init__(self, generator: Generator, name: str) -> None:
        self.batch_device = select_device(name)
        self.default_placement = _place_generator(generator, CPU if str(name).lower() == "auto" else self.batch_device)

    def select_placement(self, crop_count: int, input_device: torch.device = CPU) -> Placement:
        """Return where to translate ``crop_count`` aligned crops of one size, which are on ``input_device``."""
        is_small_cpu_batch = crop_count < MIN_ACCELERATOR_CROPS and input_device.type == "cpu"
        if is_small_cpu_batch or self.batch_device == self.default_placement.device:
            return self.default_placement
        return self._batch_placement

    @cached_property
    def _batch_placement(self) -> Placement:
        with _accelerator_lock, torch.inference_mode(False):
            return _place_generator(copy.deepcopy(self.default_placement.generator), self.batch_device)


def get_batch_pixels(device: torch.device) -> int:
    """Return the number of pixels in a full batch of crops, each counted as at least ``MIN_CROP_PIXELS``."""
    if device.type == "cpu":
        return CPU_BATCH_SIZE * MIN_CROP_PIXELS
    is_large = (
        device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory >= LARGE_ACCELERATOR_BYTES
    )
    return (LARGE_ACCELERATOR_BATCH_SIZE if is_large else SMALL_ACCELERATOR_BATCH_SIZE) * MIN_CROP_PIXELS


def _place_generator(generator: Generator, device: torch.device) -> Placement:
    generator.backend = create_cpu_backend() if device.type == "cpu" else EAGER_BACKEND
    return Placement(generator.to(device), device)
