"""Time each interface in one run, relative to the paper's generator, and measure peak memory.

    python benchmarks/speed.py FACES [--crops 2000] [--device cpu]

FACES holds `fairface/train` and `london/portraits`. Leave the machine otherwise idle.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.functional import to_tensor

import racegan
from racegan.inference.exporting import INPUT_NAMES
from racegan.models.paper.networks import PaperGenerator
from racegan.utils.onnx_runtime import import_onnxruntime

BATCH_SIZE = 64
GPU_BATCH_FACTOR = 8  # a GPU needs batches this much larger to be fully used
ONNX_BATCH_SIZE = 16
# A child's peak memory starts at its parent's, so the command is launched from a small intermediate process.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
Timing = tuple[str, float]  # a name, and seconds per output


def measure_seconds(function: Callable[[], object], repeat_count: int = 7) -> float:
    """Return the median duration, after one warm-up call."""
    durations = []
    for _ in range(repeat_count + 1):
        start = time.perf_counter()
        function()
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations[1:])


def run_python(*arguments: object) -> tuple[float, bytes]:
    """Run Python in a subprocess, and return its duration in seconds and its output."""
    start = time.perf_counter()
    process = subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start, process.stdout


def time_translate_command(*arguments: object, device: str = "cpu") -> float:
    with tempfile.TemporaryDirectory() as output_directory:  # a new one, since existing outputs would be skipped
        return run_python("-m", "racegan", "translate", *arguments, "--device", device, "--out", output_directory)[0]


def create_large_portrait(portrait: Image.Image, width: int, height: int) -> Image.Image:
    image = Image.new("RGB", (width, height), "lightgray")
    image.paste(portrait.resize((height, height)), ((width - height) // 2, 0))
    return image


def create_group_image(portraits: Sequence[Image.Image], columns: int, rows: int, cell_size: int) -> Image.Image:
    image = Image.new("RGB", (columns * cell_size, rows * cell_size))
    for index, portrait in enumerate(islice(cycle(portraits), columns * rows)):
        row, column = divmod(index, columns)
        image.paste(portrait.resize((cell_size, cell_size)), (column * cell_size, row * cell_size))
    return image


@torch.inference_mode()
def time_paper_generator(width: int, batch_size: int, device: torch.device) -> float:
    with device:
        generator = PaperGenerator(3, 256, width).eval()
        inputs = torch.rand(batch_size, 3, 256, 256), torch.zeros(batch_size).long(), torch.randn(batch_size, 16)
    return measure_seconds(lambda: generator.generate_images(*inputs), 3) / batch_size


def time_crops(translator: racegan.Translator, crops: list[Image.Image], batch: torch.Tensor) -> Iterator[Timing]:
    def translate_crop(crop: Image.Image | torch.Tensor) -> object:
        return translator.translate(crop, "black", aligned=True, force=True)

    transform = racegan.RandomTranslate(p=1, model=translator, aligned=True)
    yield "Python, a batch of tensors", measure_seconds(lambda: translate_crop(batch)) / len(batch)
    yield "Python, one PIL image", measure_seconds(lambda: list(map(translate_crop, crops))) / len(crops)
    yield "`RandomTranslate`", measure_seconds(lambda: list(map(transform, crops)), 3) / len(crops)


def time_full_images(translator: racegan.Translator, portraits: list[Image.Image]) -> Iterator[Timing]:
    def time_calls(inputs: Sequence[object], repeat_count: int = 3) -> float:
        return measure_seconds(lambda: [translator.translate(image, "black") for image in inputs], repeat_count)

    yield "A full image, 540 px, eight per call", time_calls([portraits[:8]]) / 8
    yield "A full image, 540 px, one per call", time_calls(portraits[:8]) / 8
    yield "A group image, per face of 30", time_calls([create_group_image(portraits, 6, 5, 360)], 1) / 30
    yield "A full image, 12 megapixels", time_calls([create_large_portrait(portraits[0], 4000, 3000)])


def time_onnx(translator: racegan.Translator, batch: torch.Tensor, directory: Path) -> Iterator[Timing]:
    onnxruntime = import_onnxruntime()
    model_path = racegan.export(directory / "model.onnx", model=translator)
    conditions = translator.make_conditions([translator.make_request("black")] * ONNX_BATCH_SIZE)
    inputs = dict(zip(INPUT_NAMES, (batch, conditions.target, conditions.latent, conditions.strength), strict=True))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    default_session = onnxruntime.InferenceSession(model_path)
    single_thread_session = onnxruntime.InferenceSession(model_path, options)

    def run_batches(session: Any, batch_size: int, map_function: Callable = map) -> None:
        feeds = [
            {name: value[start : start + batch_size].numpy() for name, value in inputs.items()}
            for start in range(0, ONNX_BATCH_SIZE, batch_size)
        ]
        list(map_function(lambda feed: session.run(None, feed), feeds))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        workloads = {
            "a batch": lambda: run_batches(default_session, ONNX_BATCH_SIZE),
            "one image": lambda: run_batches(default_session, 1),
            "batches of four, one call per core": lambda: run_batches(single_thread_session, 4, pool.map),
        }
        for name, workload in workloads.items():
            yield f"ONNX Runtime, {name}", measure_seconds(workload, 15) / ONNX_BATCH_SIZE


def report_operation_count(translator: racegan.Translator, crop: Image.Image) -> None:
    with torch.profiler.profile() as profiler:
        translator.translate(crop, "black", aligned=True, force=True)
    print(f"One crop takes {sum(event.cpu_parent is None for event in profiler.events())} PyTorch operations.")


def report_startup_time(portrait: Image.Image, directory: Path) -> None:
    path = directory / "portrait.jpg"
    portrait.save(path)
    import_seconds = measure_seconds(lambda: run_python("-c", "import torch"), 5)
    seconds = measure_seconds(lambda: time_translate_command(path, "--to", "black"), 5)
    print(f"The command takes {seconds:.2f} s on one image, {seconds / import_seconds:.2f} times `import torch`.")


def report_peak_memory(description: str, image: Image.Image, directory: Path) -> None:
    path = directory / "large.jpg"
    image.save(path)
    command = ["-m", "racegan", "translate", path, "--to", "black", "--out", directory / "large", "--overwrite"]
    seconds, output = run_python("-c", PEAK_MEMORY_SCRIPT, sys.executable, *command)
    gigabytes = int(output.split()[-1]) * (1 if sys.platform == "darwin" else 1024) / 1e9
    print(f"{description} takes {seconds:.1f} s, with a peak of {gigabytes:.2f} GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path)
    parser.add_argument("--crops", type=int, default=2000)
    parser.add_argument("--device", default="cpu", help="on any other device, the CPU-only rows are omitted")
    args = parser.parse_args()
    translator = racegan.load(device=args.device)
    is_cpu = translator.device.type == "cpu"
    batch_factor = 1 if is_cpu else GPU_BATCH_FACTOR
    crop_paths = sorted((args.faces / "fairface/train").glob("*.jpg"))
    crops = [Image.open(path).resize((256, 256)) for path in crop_paths[:BATCH_SIZE]]
    batch = torch.stack([to_tensor(crop) for crop in crops * batch_factor]).to(translator.device)
    portraits = [Image.open(path).copy() for path in sorted((args.faces / "london/portraits").glob("*.jpg"))[:30]]
    baseline = time_paper_generator(64, 4 * batch_factor, translator.device)

    def print_rows(*timings: Timing) -> None:
        for name, seconds in timings:
            print(f"| {name} | {seconds * 1000:.3g} | {baseline / seconds:.3g} |", flush=True)

    print("| Interface | ms per output | Speedup over the baseline |\n|---|---|---|")
    print_rows(("The paper's generator (baseline)", baseline))
    print_rows(("The same at a quarter of its width", time_paper_generator(16, 8 * batch_factor, translator.device)))
    print_rows(*time_crops(translator, crops, batch))
    print_rows(*time_full_images(translator, portraits))
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        (directory / "in").mkdir()
        for index, path in enumerate(islice(cycle(crop_paths), args.crops)):
            Image.open(path).resize((256, 256)).save(directory / "in" / f"{index}.jpg", quality=92)
        arguments = directory / "in", "--aligned", "--force", "--to", "all"
        seconds = time_translate_command(*arguments, device=args.device)
        print_rows((f"`racegan translate`, {args.crops:,} JPEGs", seconds / args.crops / len(translator.domains)))
        if is_cpu:
            print_rows(*time_onnx(translator, batch, directory))
            print()
            report_operation_count(translator, crops[0])
            report_startup_time(portraits[0], directory)
            report_peak_memory("A 150-megapixel portrait", create_large_portrait(portraits[0], 14140, 10605), directory)
            report_peak_memory("An image of 140 faces", create_group_image(portraits, 14, 10, 220), directory)


if __name__ == "__main__":
    main()
