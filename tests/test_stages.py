"""Stages, and their backends. If a graph differs from its stage, run `python tools/export_stages.py`."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import compute_abs_difference, load_face_crop, load_portrait
from torch.profiler import profile
from torchvision.transforms.functional import to_tensor

import racegan
from racegan.models.edit import Edit, ToneCurve, warp_image
from racegan.models.fast.generator import FastGenerator
from racegan.models.filters import compute_box_mean
from racegan.models.model import load_model
from racegan.training.fast.transfer import copy_trained_weights
from racegan.utils.onnx_runtime import GRAPH_DIRECTORY, OnnxBackend
from racegan.utils.stages import EAGER_BACKEND, Backend, flatten_tensors, unflatten_tensors

MAX_OPERATIONS = 400


class ComparingBackend(Backend):
    """Runs each stage in both backends, and keeps both outputs."""

    def __init__(self):
        self.onnx_backend = OnnxBackend()
        self.outputs = {}

    def run_stage(self, name, method, *inputs):
        expected = method(*inputs)
        self.outputs[name] = self.onnx_backend.run_stage(name, method, *inputs), expected
        return expected


def load_two_domain_model():
    model = load_model()
    generator = FastGenerator(2).eval().requires_grad_(False)
    copy_trained_weights(generator, model.generator, torch.eye(3)[:2])
    generator.tone.load_state_dict({key: value[:2] for key, value in model.generator.tone.state_dict().items()})
    return replace(model, config=replace(model.config, domains=model.config.domains[:2]), generator=generator)


def translate_crop(translator):
    return np.asarray(translator.translate(load_face_crop(), "black", aligned=True))


@pytest.mark.parametrize("name", ["fairface3", "fairface7", "two domains"])
def test_bundled_graphs_match_their_stages(name):
    translator = racegan.Translator(load_two_domain_model() if name == "two domains" else load_model(name), "cpu")
    backend = translator.generator.backend = ComparingBackend()
    crops = [load_face_crop(face).resize((256, 256)) for face in ("black", "white_men", "east_asian")]
    translator.translate(crops, ["east_asian", "black", "black"], [1, 0.5, 1.5], [0, 7, 9], aligned=True)
    translator.translate(load_portrait(), "black", seed=3, source=translator.domains[1])

    assert set(backend.outputs) == {path.stem for path in GRAPH_DIRECTORY.glob("*.onnx")}
    actual_logits, expected_logits = backend.outputs.pop("body_parser")  # it is quantized
    assert 0 < (actual_logits.sigmoid() - expected_logits.sigmoid()).abs().mean() < 0.003
    for actual, expected in backend.outputs.values():
        actual, expected = dict(flatten_tensors(actual, "")), dict(flatten_tensors(expected, ""))
        torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-3)


def test_bundled_graphs_hold_no_weights_or_paths():
    for path in GRAPH_DIRECTORY.iterdir():
        assert path.stat().st_size < 300_000
        assert b"site-packages" not in path.read_bytes()


def test_one_crop_dispatches_few_operations(translator):
    translate_crop(translator)
    with profile() as profiler:
        translate_crop(translator)
    assert 0 < sum(event.cpu_parent is None for event in profiler.events()) < MAX_OPERATIONS


def test_custom_settings_apply(translator):
    model = load_model()
    model.generator.settings = replace(model.generator.settings, max_shading=0.05)
    custom_translator = racegan.Translator(model, "cpu")
    output = translate_crop(custom_translator)
    assert compute_abs_difference(output, translate_crop(translator)).max() > 5
    model.generator.backend = EAGER_BACKEND
    assert np.array_equal(output, translate_crop(custom_translator))


def test_models_with_different_weights_do_not_share_a_session(translator):
    model = load_model()
    model.generator.retoucher.out.weight.zero_()
    output = translate_crop(racegan.Translator(model, "cpu"))
    assert compute_abs_difference(output, translate_crop(translator)).max() > 5


def test_translation_works_without_the_onnx_extra(translator, monkeypatch):
    monkeypatch.setattr("racegan.utils.onnx_runtime.find_spec", lambda _: None)
    eager_translator = racegan.load(device="cpu")
    assert eager_translator.generator.backend is EAGER_BACKEND
    assert compute_abs_difference(translate_crop(eager_translator), translate_crop(translator)).max() <= 1


def test_translator_survives_pickling(translator):
    expected = translate_crop(translator)
    assert np.array_equal(translate_crop(pickle.loads(pickle.dumps(translator))), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_translator_survives_forking(translator):
    expected = translate_crop(translator)

    def compare_in_child():
        torch.set_num_threads(1)  # as a data loader's worker does
        sys.exit(int(compute_abs_difference(translate_crop(translator), expected).max() > 1))

    process = multiprocessing.get_context("fork").Process(target=compare_in_child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_onnx_runtime_is_imported_without_telemetry(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    script = """
import os, sys
from racegan.utils.onnx_runtime import import_onnxruntime
values = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime" and values.append(dict(os.environ)))
import_onnxruntime()
print(values[0]["ORT_DISABLE_TELEMETRY"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1"


def test_generator_reads_no_value_on_the_host(translator, monkeypatch):
    """Meta tensors have no values, so this fails on anything that a CUDA graph could not capture for that reason."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it rejects the meta device
    generator = copy.deepcopy(translator.generator).to("meta")
    conditions = translator.make_conditions([translator.make_request("black")] * 2, torch.device("meta"))
    generator.backend = EAGER_BACKEND
    crops = torch.empty(2, 3, 256, 256, device="meta")
    assert generator(crops, conditions.target, conditions.latent, conditions.strength).shape == crops.shape


def test_unflatten_tensors_inverts_flatten_tensors():
    edit = Edit(gain=torch.ones(1), tone=ToneCurve(torch.zeros(2), torch.ones(3)))
    tensors = dict(flatten_tensors(edit, "edit"))
    assert list(tensors) == ["edit.gain", "edit.tone.table", "edit.tone.gain"]
    assert unflatten_tensors(Edit, tensors, "edit") == edit


def test_warp_image_accepts_images_past_opencvs_limit():
    pixels = torch.rand(1, 3, 2, 40_000, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(warp_image(pixels, torch.zeros(1, 2, 8, 8)), pixels, atol=0.02, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_opencv_filters_match_pytorch(seed):
    rng = torch.Generator().manual_seed(seed)
    maps = to_tensor(load_face_crop().resize((70 + seed, 90)))[None].repeat(2, 1, 1, 1)
    flow = torch.randn(2, 2, 8, 8, generator=rng) / 20
    differentiable_maps = maps.clone().requires_grad_()  # which OpenCV cannot process
    for apply_filter in (lambda maps: compute_box_mean(maps, seed + 1), lambda maps: warp_image(maps, flow)):
        torch.testing.assert_close(apply_filter(maps), apply_filter(differentiable_maps), atol=1e-4, rtol=0)
