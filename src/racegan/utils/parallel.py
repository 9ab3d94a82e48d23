"""Data parallelism over CPU cores: each thread processes its own images.

The networks consist of many small operations, on which PyTorch's intra-op threads scale poorly.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache

import torch

from racegan.utils.devices import CPU

MAX_THREADS = 8  # more would contend for the GIL, each with an image in memory
MAX_BUFFERED_PIXELS = 300_000_000  # in all copies of the images in flight; about a gigabyte


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], device: torch.device = CPU
) -> list[Result]:
    """Apply `function` to `items` without gradients, on as many threads as PyTorch may use. The order is kept.

    A nested call, and a call for an accelerator `device`, run serially.
    """
    function = _disable_gradients(function)
    thread_count = _get_thread_count(device)
    if len(items) < 2 or thread_count < 2:
        return list(map(function, items))
    futures = [_get_pool(thread_count).submit(function, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        _cancel_and_wait(futures)


def imap_bounded[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    count_pixels: Callable[[Item], int],
    device: torch.device = CPU,
) -> Generator[Result]:
    """A lazy `map_parallel` that prefetches items while the sum of `count_pixels` is at most `MAX_BUFFERED_PIXELS`.

    A single item, or one that needs over half of that budget, runs in the caller's thread, so that its own calls to
    `map_parallel` can use every core.
    """
    function = _disable_gradients(function)
    thread_count = _get_thread_count(device)
    deferred_items: list[Item] = []  # the first item, until it is known whether a second follows
    futures = deque[Future[Result]]()
    pixel_counts = deque[int]()

    def yield_until_free(pixel_count: int) -> Iterator[Result]:
        while futures and (len(futures) >= 2 * thread_count or sum(pixel_counts) + pixel_count > MAX_BUFFERED_PIXELS):
            yield futures[0].result()
            futures.popleft()
            pixel_counts.popleft()

    def yield_all() -> Iterator[Result]:
        yield from yield_until_free(MAX_BUFFERED_PIXELS + 1)
        while deferred_items:
            yield function(deferred_items.pop())

    try:
        for item in items:
            if thread_count < 2 or count_pixels(item) > MAX_BUFFERED_PIXELS / 2:
                yield from yield_all()
                yield function(item)
            elif deferred_items or futures:
                yield from yield_until_free(count_pixels(item))
                deferred_items.append(item)
                pixel_counts.extend(map(count_pixels, deferred_items))
                while deferred_items:
                    futures.append(_get_pool(thread_count).submit(function, deferred_items.pop(0)))
            else:
                deferred_items.append(item)
            del item  # so that it can be freed before the next one is loaded
        yield from yield_all()
    finally:
        _cancel_and_wait(futures)


def _get_thread_count(device: torch.device) -> int:
    return min(torch.get_num_threads(), MAX_THREADS) if device.type == "cpu" else 1


def _disable_gradients[Item, Result](function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    """Wrap `function` to run in any thread without gradients, and in the caller's inference mode."""
    is_inference_mode = torch.is_inference_mode_enabled()

    def call_function(item: Item) -> Result:
        with torch.inference_mode(is_inference_mode), torch.no_grad():
            return function(item)

    return call_function


def _cancel_and_wait[Result](futures: Iterable[Future[Result]]) -> None:
    """Ensure that after an error or Ctrl-C no task starts, and none is running while the caller cleans up."""
    wait([future for future in futures if not future.cancel()])


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    """Return a shared pool, in each of whose threads PyTorch uses one core."""
    caller_thread_count = torch.get_num_threads()
    barrier = threading.Barrier(thread_count)

    def configure_thread(_: int) -> None:
        torch.get_num_threads()  # a thread's first call applies the default, which would undo the next line
        torch.set_num_threads(1)
        barrier.wait()

    pool = ThreadPoolExecutor(thread_count, "racegan")
    list(pool.map(configure_thread, range(thread_count)))
    torch.set_num_threads(caller_thread_count)  # the count is per thread, but the last one set is new threads' default
    return pool


if hasattr(os, "register_at_fork"):  # a child process has none of its parent's threads
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
