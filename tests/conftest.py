"""Fixtures that all tests share."""

import os
import sys
import tarfile
from pathlib import Path

import pytest
import timm
from helpers import create_untrained_model, write_people
from hypothesis import settings

import racegan
from racegan import cli

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for the tests that import ONNX Runtime themselves
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def disable_downloads(tmp_path_factory):
    """Replace each pretrained model, and use a temporary cache directory instead of the user's."""

    def raise_network_error():
        raise OSError("no network")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RACEGAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(timm, "create_model", create_untrained_model)
        patch.setattr("racegan.adapters.backbones.load_facenet", raise_network_error)
        yield


@pytest.fixture(scope="session")
def translator():
    return racegan.load(device="cpu")


@pytest.fixture(scope="session")
def people(tmp_path_factory):
    """The directory of a synthetic data set with two domains, and 24 people in each domain and split."""
    return write_people(tmp_path_factory.mktemp("people"), {"train": 24, "val": 24})


@pytest.fixture(scope="session")
def real_faces():
    """The directory of real faces. Skips the test if there is none."""
    if not os.environ.get("RACEGAN_FACES"):
        pytest.skip("RACEGAN_FACES is not set to a directory of real faces")
    return Path(os.environ["RACEGAN_FACES"])


@pytest.fixture
def stored_fast(tmp_path):
    """Files of version 0.1.0: a `fast` model with two outputs, its run at step 8 of 12, and a balanced data set."""
    with tarfile.open(Path(__file__).parent / "stored/v1/fast.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs the command line in this process, and returns its exit status and stdout plus stderr."""

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["racegan", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_main
