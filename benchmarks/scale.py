"""Measure the time and peak memory of the larger commands, each in its own process, on a small and a large data set.

    python benchmarks/scale.py FAIRFACE [--sizes 2000 20000] [--jobs translate audit] [--photos DIR] [--steps 30]

The audited model and the evaluation models cost almost nothing here, so the times are racegan's own, including its
imports. With `--photos`, the data sets consist of that directory's full images, with arbitrary labels.
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import racegan

DOMAIN_CYCLE = ("white", "white", "black", "east_asian")  # imbalanced, so that balancing grows the set by half
STIMULI_SIZE_DIVISOR = 20  # `stimuli` gets this many times fewer images
INSPECT_SIZE_FACTOR = 50  # `inspect` gets this many times as many images, in a table


def compute_thumbnails(images: Sequence[Image.Image]) -> list[Any]:
    return [np.asarray(image.reduce(32)).ravel() / 255 for image in images]


def compute_brightness(images: Sequence[Image.Image]) -> list[float]:
    return [thumbnail.mean() for thumbnail in compute_thumbnails(images)]


def record_durations(owner: type, method_name: str) -> list[float]:
    """Patch a method, and return the list to which the duration of each call is appended."""
    method = getattr(owner, method_name)
    durations = []

    def call_method(*arguments: Any) -> Any:
        start_time = time.perf_counter()
        result = method(*arguments)
        durations.append(time.perf_counter() - start_time)
        return result

    setattr(owner, method_name, call_method)
    return durations


def profile_training(data: racegan.Data, output_directory: Path, step_count: int) -> str:
    from racegan.data.cache import FaceCache
    from racegan.training.recipe import get_recipe_class

    data_durations = record_durations(FaceCache, "sample_batch")
    step_durations = record_durations(get_recipe_class("fast"), "run_step")
    racegan.train(data, output_directory, steps=step_count, device="cpu")
    data_seconds = statistics.median(data_durations[step_count // 2 :])
    step_seconds = statistics.median(step_durations[step_count // 2 :])
    return f"A step takes {step_seconds:.2f} s, {data_seconds / step_seconds:.1%} of it waiting for data"


JOBS: dict[str, Callable[[racegan.Data, Path], object]] = {
    "translate": lambda data, out: racegan.translate_files(data.path, "black", out, aligned=data.aligned, device="cpu"),
    "balance": lambda data, out: racegan.balance(data, out, device="cpu"),
    "audit": lambda data, out: racegan.audit(data, out, predictor=compute_brightness, device="cpu"),
    "evaluate": lambda data, out: racegan.evaluate(
        data, out, backbone=compute_thumbnails, embedder=compute_thumbnails, device="cpu"
    ),
    "stimuli": lambda data, out: racegan.stimuli(data, "black", out, device="cpu"),
    "inspect": lambda data, out: racegan.inspect(data),
}
JOB_NAMES = (*JOBS, "compare", "train")


def measure_job(job: str, data: racegan.Data, step_count: int) -> str:
    """Run one job, and return its cells of the Markdown table."""
    comment = ""
    with tempfile.TemporaryDirectory() as directory:
        if job == "compare":
            JOBS["audit"](data, Path(directory, "audit"))
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        if job == "train":
            comment = profile_training(data, Path(directory, "out"), step_count)
        elif job == "compare":
            racegan.compare(Path(directory, "audit"), Path(directory, "audit"), Path(directory, "out"))
        else:
            JOBS[job](data, Path(directory, "out"))
        seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return f"{seconds:.1f} | {cpu_seconds:.1f} | {peak_megabytes} | {comment}"


def write_image_set(paths_by_domain: dict[str, list[Path]], directory: Path, image_count: int) -> Path:
    path_cycles = {domain: cycle(paths) for domain, paths in paths_by_domain.items()}
    for index, domain in zip(range(image_count), cycle(DOMAIN_CYCLE)):
        (directory / "train" / domain).mkdir(parents=True, exist_ok=True)
        # The comment makes each file unique, however often the faces repeat.
        Image.open(next(path_cycles[domain])).save(directory / "train" / domain / f"{index}.jpg", comment=str(index))
    return directory


def write_table_set(directory: Path, image_count: int) -> Path:
    """Write a label table with a small, unique image for each row. Identical files would count as one sample."""
    directory.mkdir()
    image = Image.new("RGB", (32, 32))
    for index in range(image_count):
        image.save(directory / f"{index}.jpg", comment=str(index))
    rows = (f"{index}.jpg,{domain}\n" for index, domain in zip(range(image_count), cycle(DOMAIN_CYCLE)))
    (directory / "labels.csv").write_text("file,race\n" + "".join(rows))
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fairface", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20000])
    parser.add_argument("--jobs", nargs="+", choices=JOB_NAMES, default=JOB_NAMES)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()

    samples = racegan.inspect(arguments.fairface).get_split("train")
    full_images = sorted(arguments.photos.glob("*.jpg")) if arguments.photos else []
    paths_by_domain = {
        domain: full_images or [sample.path for sample in samples if sample.domain == domain] for domain in DOMAIN_CYCLE
    }
    print("| Job | Images | Seconds | CPU seconds | Peak MB | |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as root, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        directories = {size: write_image_set(paths_by_domain, Path(root, str(size)), size) for size in arguments.sizes}
        for job, (image_count, directory) in product(arguments.jobs, directories.items()):
            if job == "inspect":
                image_count *= INSPECT_SIZE_FACTOR
                directory = write_table_set(Path(root, f"table-{image_count}"), image_count)
            if job == "stimuli":
                image_count //= STIMULI_SIZE_DIVISOR
                directory = write_image_set(paths_by_domain, Path(root, f"stimuli-{image_count}"), image_count)
            data = racegan.Data(directory, aligned=not full_images)
            cells = pool.submit(measure_job, job, data, arguments.steps).result()
            print(f"| `{job}` | {image_count:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
