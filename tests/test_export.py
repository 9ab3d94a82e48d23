"""Export to ONNX."""

import json
from pathlib import Path

import onnxruntime
import pytest
import torch
from helpers import compute_abs_difference, load_face_crop, load_portrait
from torchvision.transforms.functional import to_tensor

import racegan
from racegan.imaging.align import Geometry
from racegan.models.model import Model, ModelConfig, save_model


def test_export_does_not_write_a_graph_with_wrong_outputs(tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "run", lambda *arguments: [output + 0.01 for output in run(*arguments)]
    )
    with pytest.raises(racegan.RaceGANError, match="does not match"):
        racegan.export(tmp_path / "model.onnx", model=Path(__file__).parent / "stored/v1", size=64)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_exported_graph_matches_pytorch(run_cli, translator, tmp_path, preset):
    output_path, options = tmp_path / "model.onnx", []
    if preset == "paper":
        config = ModelConfig("paper", translator.domains, {"size": 128, "width": 4}, Geometry())
        save_model(Model(config, config.build_generator()), tmp_path / "model.safetensors")
        translator, options = racegan.load(tmp_path, device="cpu"), ["--model", tmp_path]
    exit_status, _ = run_cli("export", "--out", output_path, *options)
    assert exit_status == 0
    session = onnxruntime.InferenceSession(output_path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["domains"]) == list(translator.domains)

    names = ("black", "white_men", "east_asian")
    images = torch.stack([to_tensor(load_face_crop(name).resize((256, 256))) for name in names])
    targets, strengths, seeds = ["white", "black", "white"], [1, 0.5, 1], [0, 7, 9]
    expected = translator.translate(images, targets, strengths, seeds, aligned=True)
    conditions = translator.make_conditions(list(map(translator.make_request, targets, strengths, seeds, strict=True)))
    inputs = {"pictures": images, "target": conditions.target, "latent": conditions.latent}
    inputs["strength"] = conditions.strength
    for batch_size in (1, 3):
        actual, declined = session.run(None, {name: value[:batch_size].numpy() for name, value in inputs.items()})
        assert compute_abs_difference(actual, expected[:batch_size]).max() < 1 / 255
        assert not declined.any()

    reasons = json.loads(session.get_modelmeta().custom_metadata_map["decline_reasons"])
    inputs["pictures"] = torch.stack([images[0], to_tensor(load_portrait().resize((256, 256))), images[2]])
    _, declined = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    assert declined.shape == (3, len(reasons))
    assert declined.any(1).tolist() == [False, preset == "fast", False]
    assert reasons[declined[1].argmax()] == "no face fills the crop"
    assert b"site-packages" not in output_path.read_bytes()
    with pytest.raises(racegan.RaceGANError, match="exists"):
        racegan.export(output_path)
