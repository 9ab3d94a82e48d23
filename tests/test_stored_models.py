"""Models, checkpoints and runs that released versions wrote must keep opening. Never regenerate these files.

`stored/v2/fast.tar.xz` is from 0.2.0: a `fast` run that was stopped at its checkpoint after step 4 of 6, the model and
the metrics with which 0.2.0 finished it, and one translation. Mantissas were truncated before saving, for compression.
"""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import compute_abs_difference, load_face_crop, load_portrait, read_csv_rows
from PIL import Image
from safetensors.torch import load_file

import racegan
from racegan.models.fast.settings import Settings
from racegan.models.metadata import describe_model
from racegan.models.migration import ADDED_SETTINGS
from racegan.models.tensor_file import read_tensors
from racegan.training.checkpoint import load_checkpoint, save_checkpoint
from racegan.training.fast.recipe import FastRecipe
from racegan.training.loop import read_metrics
from racegan.training.paper.recipe import PaperRecipe
from racegan.training.recipe import RecipeConfig

V1_DIRECTORY = Path(__file__).parent / "stored/v1"
RECIPE_CONFIG = RecipeConfig(("black", "white"), batch_size=2, learning_rate=1e-4, is_new_run=False)


@pytest.fixture
def stored_v2(tmp_path):
    with tarfile.open(V1_DIRECTORY.with_name("v2") / "fast.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def assert_similar_translation(actual, expected, source, face_box):
    """The parser and the recoloring are newer than a format 1 model, so outputs match only roughly, within the face."""
    actual, expected, source = (image.crop(face_box) for image in (actual, expected, source))
    assert compute_abs_difference(actual, expected).mean() < 0.2 * compute_abs_difference(expected, source).mean()


def assert_similar_crop_translation(translator, directory):
    source = Image.open(directory / "crop.png")
    actual = translator.translate(source, "black", seed=3, aligned=True)
    assert_similar_translation(actual, Image.open(directory / "crop-black.png"), source, (45, 30, 180, 180))


def test_v2_fast_model_keeps_weights_settings_and_output(stored_v2):
    translator = racegan.load(stored_v2, device="cpu")
    tensors, header = read_tensors(stored_v2 / "model.safetensors", "model", 2)
    state_dict = translator.generator.state_dict()
    assert {f"generator.{key}" for key in state_dict} == tensors.keys() - {"trained_on"}
    assert all(value.equal(tensors[f"generator.{key}"]) for key, value in state_dict.items())
    assert translator.generator.get_options() == ADDED_SETTINGS | header["config"]["options"]
    assert len(translator.model.trained_on) == 8
    actual = translator.translate(Image.open(stored_v2 / "crop.png"), "black", seed=3, aligned=True)
    assert compute_abs_difference(actual, Image.open(stored_v2 / "crop-black.png")).max() <= 1
    assert "License: not recorded" in describe_model(stored_v2)


def test_v2_fast_checkpoint_round_trips(stored_v2):
    generator = racegan.load(stored_v2, device="cpu").model.config.build_generator()
    recipe = FastRecipe(generator, None, RECIPE_CONFIG)
    stored_path, saved_path = stored_v2 / "run/checkpoint.safetensors", stored_v2 / "saved.safetensors"
    assert load_checkpoint(recipe, stored_path) == 4
    save_checkpoint(recipe, 4, saved_path)
    assert saved_path.read_bytes() == stored_path.read_bytes()


def test_v2_fast_run_finishes_with_released_losses(stored_v2, monkeypatch):
    # A resumed run takes today's settings, of which this one changes the tone of every face that it is unsure of.
    monkeypatch.setattr(Settings, "from_options", lambda _: Settings(doubt_gain=0))
    data = racegan.Data(stored_v2 / "data", aligned=True)
    result = racegan.train(data, stored_v2 / "run", steps=6, batch_size=2, device="cpu")
    actual, expected = read_metrics(stored_v2 / "run/metrics.jsonl"), read_metrics(stored_v2 / "finished-metrics.jsonl")
    assert actual[:2] == expected[:2]
    for name in ("size", "correction", "edit_size"):  # the teachers' terms depend on bfloat16 support
        assert (actual[2][name] + actual[3][name]) / 2 == pytest.approx(expected[2][name], rel=0.05, abs=2e-5)
    assert racegan.load(result.model).model.training["steps"] == 6


def test_v1_fast_model_matches_stored_outputs(stored_fast):
    translator, source = racegan.load(stored_fast, device="cpu"), load_portrait("black")
    assert_similar_crop_translation(translator, stored_fast)
    expected = Image.open(stored_fast / "portrait-white.png")
    assert_similar_translation(translator.translate(source, "white"), expected, source, (120, 150, 230, 290))


def test_v1_fast_model_keeps_trained_weights(stored_fast):
    tensors = load_file(stored_fast / "model.safetensors")
    generator = racegan.load(stored_fast, device="cpu").generator
    state_dict = generator.state_dict()
    for key in ("means.levels.0", "retoucher.out.weight", "tone.means", "iris.paleness", "head.2.weight"):
        assert state_dict[key].equal(tensors[f"generator.{key}"])
    assert state_dict["classifier.margin"].equal(tensors["generator.reader.doubt"])
    # Stored models are fitted to this shape basis, so a new mesh network must keep it.
    assert generator.perception.mesh.basis.equal(tensors["generator.mesh.basis"])


def test_v1_fast_model_does_not_lift_shadows(stored_fast, translator):
    def measure_shadow_ratio(image):
        levels = np.asarray(image.convert("L").crop((50, 20, 174, 180)), float)
        return np.quantile(levels, 0.1) / np.median(levels)

    side_lit_pixels = np.asarray(load_face_crop("black")) * np.linspace(0.4, 1.1, 224)[:, None]
    source = Image.fromarray(side_lit_pixels.clip(0, 255).astype(np.uint8))
    options = {"aligned": True, "parts": "tone", "source": "black"}
    migrated_output = racegan.load(stored_fast, device="cpu").translate(source, "white", **options)
    threshold = measure_shadow_ratio(source) + 0.01
    assert measure_shadow_ratio(migrated_output) < threshold
    assert measure_shadow_ratio(translator.translate(source, "white", **options)) > threshold


def test_v1_fast_run_finishes(stored_fast):
    data = racegan.Data(stored_fast / "data", aligned=True)
    result = racegan.train(data, stored_fast / "run", steps=12, batch_size=2, device="cpu")
    assert_similar_crop_translation(racegan.load(result.model), stored_fast)
    records = read_metrics(stored_fast / "run/metrics.jsonl")
    assert [record["step"] for record in records] == [9, 10, 11, 12]
    assert all("clip_arrival" in record for record in records)


def test_v1_paper_model_matches_stored_output():
    translator = racegan.load(V1_DIRECTORY, device="cpu")
    assert translator.domains == ("black", "white")
    assert len(translator.model.trained_on) == 8
    actual = translator.translate(Image.open(V1_DIRECTORY / "input.png"), "black", aligned=True)
    assert compute_abs_difference(actual, Image.open(V1_DIRECTORY / "translated/black/input.png")).max() <= 1


def test_v1_paper_checkpoint_loads():
    model = racegan.load(V1_DIRECTORY, device="cpu").model
    recipe = PaperRecipe(model.config.build_generator(), None, RECIPE_CONFIG)
    assert load_checkpoint(recipe, V1_DIRECTORY / "checkpoint.safetensors") == 5
    assert recipe.generator.decoder[2].weight.equal(model.generator.decoder[2].weight)
    assert {state["step"].item() for state in recipe.get_optimizers()["critic"].state.values()} == {5}


def test_v1_manifest_is_migrated(tmp_path):
    output_directory = shutil.copytree(V1_DIRECTORY / "translated", tmp_path / "out")

    def translate_input():
        source = V1_DIRECTORY / "input.png"
        return racegan.translate_files(source, "all", output_directory, model=V1_DIRECTORY, aligned=True).manifest

    manifest_path = translate_input()
    rows = read_csv_rows(manifest_path)
    new_cells = {"format": "2", "declined": "0", "aligned": "True", "parts": "both", "from": "", "force": "False"}
    assert rows[0] == read_csv_rows(V1_DIRECTORY / "translated/manifest.csv")[0] | new_cells
    assert [row["output"] for row in rows] == ["black/input.png", "white/input.png"]
    manifest_path.write_text(manifest_path.read_text().replace(",2,0,", ",3,0,"))
    with pytest.raises(racegan.RaceGANError, match="newer"):
        translate_input()
