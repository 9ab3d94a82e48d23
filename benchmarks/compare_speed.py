"""Measure the speedup of each interface over another version of racegan.

    git archive COMMIT src | tar -x -C OTHER
    python benchmarks/compare_speed.py FACES OTHER/src [--rounds 9] [--crops 2000]

FACES holds `fairface/train` and `london/portraits`. Each version runs in its own process, and they take turns, so that
a change in the machine's load affects both. The speedup is the median over the rounds.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

SOURCE_DIRECTORY = Path(__file__).parents[1] / "src"
COMMAND = "`racegan translate`"
COMMAND_ROUNDS = 3
workloads: dict[str, tuple[Callable[[], object], int]] = {}  # in a worker: a function, and its number of outputs


def create_workloads(source_directory: Path, faces: Path, crop_directory: Path) -> list[str]:
    """Import racegan from `source_directory`, run each workload once, and return their names."""
    sys.path.insert(0, str(source_directory))
    os.environ |= {"PYTHONPATH": str(source_directory), "ORT_DISABLE_TELEMETRY": "1"}
    import onnxruntime
    import torch
    from torchvision.transforms.functional import to_tensor

    import racegan

    translator = racegan.load(device="cpu")
    transform = racegan.RandomTranslate(p=1, model=translator, aligned=True)
    crop_paths = sorted(crop_directory.iterdir())
    crops = [Image.open(path).copy() for path in crop_paths[:64]]
    batch = torch.stack(list(map(to_tensor, crops)))
    portraits = [Image.open(path).copy() for path in sorted((faces / "london/portraits").glob("*.jpg"))[:8]]
    directory = Path(tempfile.mkdtemp(dir=crop_directory.parent))
    session = onnxruntime.InferenceSession(racegan.export(directory / "model.onnx", model=translator))
    inputs = {"pictures": batch[:16].numpy(), "target": np.zeros(16, np.int64)}
    inputs |= {"latent": np.zeros((16, 16), np.float32), "strength": np.ones(16, np.float32)}

    def translate_crops(images: object) -> object:
        return translator.translate(images, "black", aligned=True, force=True)

    workloads["Python, a batch of tensors"] = lambda: translate_crops(batch), len(batch)
    workloads["Python, one PIL image"] = lambda: list(map(translate_crops, crops[:16])), 16
    workloads["`RandomTranslate`"] = lambda: list(map(transform, crops[:16])), 16
    workloads["ONNX Runtime, a batch"] = lambda: session.run(None, inputs), 16
    workloads["Full images, eight per call"] = lambda: translator.translate(portraits, "black"), 8
    workloads["Full images, one per call"] = lambda: [translator.translate(image, "black") for image in portraits], 8
    for function, _ in workloads.values():
        function()
    command = [sys.executable, "-m", "racegan", "translate", crop_directory, "--aligned", "--force", "--to", "all"]

    def run_command() -> None:
        output_directory = tempfile.mkdtemp(dir=directory)  # a new one, since existing outputs would be skipped
        subprocess.run([*command, "--device", "cpu", "--out", output_directory], check=True, capture_output=True)

    output_count = len(crop_paths) * len(translator.domains)
    workloads[COMMAND] = run_command, output_count
    return list(workloads)


def time_workload(name: str) -> float:
    """Return the milliseconds per output."""
    function, output_count = workloads[name]
    time.sleep(0.1)  # until the other version's threads stop spinning
    start = time.perf_counter()
    function()
    return (time.perf_counter() - start) * 1000 / output_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faces", type=Path)
    parser.add_argument("other_source", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--crops", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, ProcessPoolExecutor(1) as other, ProcessPoolExecutor(1) as current:
        crop_directory = Path(root, "crops")
        crop_directory.mkdir()
        crop_paths = sorted((args.faces / "fairface/train").glob("*.jpg"))
        for index, path in enumerate(islice(cycle(crop_paths), args.crops)):
            Image.open(path).resize((256, 256)).save(crop_directory / f"{index:05}.jpg", quality=92)
        sources = {other: args.other_source.resolve(), current: SOURCE_DIRECTORY}
        setups = [pool.submit(create_workloads, source, args.faces, crop_directory) for pool, source in sources.items()]
        names, _ = (setup.result() for setup in setups)

        print("| Interface | Other, ms | This, ms | Speedup | Range |\n|---|---|---|---|---|")
        for name in names:
            round_count = min(args.rounds, COMMAND_ROUNDS) if name == COMMAND else args.rounds
            rounds = [[pool.submit(time_workload, name).result() for pool in sources] for _ in range(round_count)]
            other_time, current_time = np.median(rounds, 0)
            speedups = [first / second for first, second in rounds]
            summary = f"{statistics.median(speedups):.2f} | {min(speedups):.2f} to {max(speedups):.2f}"
            print(f"| {name} | {other_time:.3g} | {current_time:.3g} | {summary} |", flush=True)


if __name__ == "__main__":
    main()
