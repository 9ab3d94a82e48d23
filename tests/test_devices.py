"""Device selection on machines that the tests simulate."""

from contextlib import nullcontext

import pytest
import torch
from helpers import load_face_crop, load_portrait

import racegan
from racegan.utils import devices, distributed


@pytest.fixture
def simulate_accelerator(monkeypatch):
    def simulate(device_type, device_count=1, has_kernels=True):
        def create_ones(*_, device):
            if not has_kernels:
                raise RuntimeError("no kernel image is available for execution on the device")
            return torch.zeros(1)

        monkeypatch.delenv("LOCAL_RANK", raising=False)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(device_type))
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: device_count)
        monkeypatch.setattr(torch, "ones", create_ones)

    return simulate


@pytest.mark.parametrize(("device_type", "expected"), [("cuda", "cuda"), ("mps", "mps"), ("xpu", "cpu")])
def test_select_device_auto_takes_only_supported_accelerators(simulate_accelerator, device_type, expected):
    simulate_accelerator(device_type)
    assert devices.select_device("auto") == torch.device(expected)
    assert devices.select_device(device_type.upper()) == torch.device(device_type)


def test_select_device_auto_skips_gpu_without_kernels(simulate_accelerator):
    simulate_accelerator("cuda", has_kernels=False)
    assert devices.select_device("auto").type == "cpu"


@pytest.mark.parametrize(("name", "expected"), [("auto", "cuda:1"), ("cuda", "cuda:1"), ("cuda:0", "cuda:0")])
def test_select_device_uses_local_rank(simulate_accelerator, monkeypatch, name, expected):
    simulate_accelerator("cuda", device_count=2)
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert devices.select_device(name) == torch.device(expected)


def test_select_device_lists_valid_names(simulate_accelerator):
    simulate_accelerator("cuda")
    with pytest.raises(racegan.RaceGANError, match=r"'cuda:1'.*auto, cpu, cuda, cuda:0\."):
        devices.select_device("cuda:1")


def test_distributed_training_avoids_apple_gpu(simulate_accelerator, monkeypatch):
    simulate_accelerator("mps")
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert devices.select_device("auto", distributed=True).type == "cpu"
    with (
        pytest.raises(racegan.RaceGANError, match="one process only"),
        distributed.init_process_group(torch.device("mps")),
    ):
        pass


def test_init_process_group_ignores_slurm_tasks(monkeypatch):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "1", "SLURM_LOCALID": "1"}.items():
        monkeypatch.setenv(name, value)
    with distributed.init_process_group() as process_group:
        assert process_group == distributed.ProcessGroup(rank=0, world_size=1)


@pytest.fixture
def auto_translator(monkeypatch):
    """A translator whose accelerator is the meta device, on which reading a result fails."""
    monkeypatch.setattr("racegan.inference.placement.select_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it rejects the meta device
    return racegan.load(device="auto")


@pytest.mark.parametrize(("load_image", "aligned"), [(load_face_crop, True), (load_portrait, False)])
def test_auto_translates_small_jobs_on_the_cpu(auto_translator, translator, load_image, aligned):
    images = [load_image()] * 2
    assert auto_translator.device.type == "meta"
    assert auto_translator.translate(images, "black", aligned=aligned) == translator.translate(
        images, "black", aligned=aligned
    )


@pytest.mark.parametrize("images", [[load_face_crop()] * 32, torch.zeros(32, 3, 64, 64)], ids=["PIL", "tensor"])
def test_auto_translates_large_batches_on_the_accelerator(auto_translator, images):
    with pytest.raises(NotImplementedError, match="meta tensor"):
        auto_translator.translate(images, "black", aligned=True)
