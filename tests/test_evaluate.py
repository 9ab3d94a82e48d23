"""`evaluate`: degenerate translators score badly where they should, and reports are complete and safe to share."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    compute_color_features,
    compute_pattern_embedding,
    generate_person_image,
    load_face_crop,
    load_portrait,
    read_directory_bytes,
    write_people,
)
from PIL import Image

import racegan
from racegan.evaluation.methods import _match_output
from racegan.utils.file_ledger import LEDGER_FILE

STUB_MODELS = {"backbone": compute_color_features, "embedder": compute_pattern_embedding}


def return_input(image, target):
    return image


@pytest.fixture
def evaluate(people, tmp_path):
    """Return a function that evaluates aligned faces with stub models into `tmp_path / "report"`."""

    def run_evaluate(data=people, **options):
        data = data if isinstance(data, racegan.Data) else racegan.Data(data, aligned=True)
        options = STUB_MODELS | {"face_crop": "tight", "overwrite": True} | options
        return racegan.evaluate(data, tmp_path / "report", **options).metrics

    return run_evaluate


@pytest.fixture(scope="module")
def small_data(tmp_path_factory):
    return write_people(tmp_path_factory.mktemp("small"), {"train": 2, "val": 1})


def get_values(metrics, method="translator"):
    return {name: estimate.get("value") for name, estimate in metrics["methods"][method].items()}


def read_shared_files(directory):
    return (directory / "report.html").read_text() + (directory / "metrics.json").read_text()


def test_seed_spread_is_measured_on_a_limited_number_of_people(evaluate, monkeypatch):
    monkeypatch.setattr("racegan.evaluation.collection.SPREAD_PERSON_COUNT", 5)
    rng = np.random.default_rng(0)

    def generate_face(image, target):
        return generate_person_image(target, rng)

    metrics = evaluate(translated=generate_face)["methods"]["translator"]
    assert metrics["seed_spread_pixels"]["n"] == 2 * 5
    assert metrics["seed_spread_pixels"]["value"] > 0
    assert metrics["cycle_error"]["n"] == 2 * 24


def test_identity_function_never_reaches_the_target(evaluate):
    metrics = evaluate(translated=return_input)
    values = get_values(metrics)
    assert values["target_rate"] == 0
    assert values["source_rank1"] == 1
    assert values["source_verified"] == 1
    assert values["success"] == 0
    assert values["seed_spread_pixels"] == 0
    assert values["cycle_error"] == 0
    assert values["false_match_rate"] == metrics["real"]["false_match_rate"]["value"]
    assert values["false_match_rate"] == pytest.approx(0.01, abs=0.003)
    assert get_values(metrics, "colour_shift")["target_rate"] > 0.5
    assert metrics["real"]["judge_accuracy"]["value"] == 1
    assert metrics["silhouette"]["test"]["pictures"]["low"] > 0
    assert metrics["table_one"]["translator"]["SC"]["accuracy"]["value"] == 0


def test_findings_name_the_weakest_direction_and_the_kid_ratio(people, tmp_path):
    def replace_face_for_one_target(image, target):
        return generate_person_image(target, rng) if target == "black" else image

    rng = np.random.default_rng(1)
    data = racegan.Data(people, aligned=True)
    findings = racegan.evaluate(data, tmp_path, translated=replace_face_for_one_target, **STUB_MODELS).findings
    assert "The weakest direction is black to white, at 0%." in findings
    assert "(KID) is 0." in findings[-1]


def test_noise_loses_identity_and_realism(evaluate):
    rng = np.random.default_rng(0)
    metrics = evaluate(translated=lambda image, target: Image.fromarray(rng.integers(0, 256, (96, 96, 3), np.uint8)))
    values = get_values(metrics)
    assert values["success"] < 0.1
    assert values["self_psnr"] < 15
    assert values["seed_spread_pixels"] > 20
    assert metrics["methods"]["translator"]["kid"]["black"]["low"] > 1


def test_watermark_passes_table_one_but_not_the_domain_classifier(evaluate):
    def add_watermark(image, target):
        stripes = np.sin(np.arange(224) * np.pi / 8)[None, :, None] * (3 if target == "black" else -3)
        return Image.fromarray((np.asarray(image.resize((224, 224))) + stripes).clip(0, 255).astype(np.uint8))

    metrics = evaluate(translated=add_watermark)
    assert metrics["table_one"]["translator"]["CC"]["accuracy"]["value"] > 0.95
    assert get_values(metrics)["target_rate"] < 0.1


def test_constant_face_reaches_the_target_but_matches_every_stranger(people, tmp_path):
    def return_constant_face(image, target):
        return Image.open(people / f"train/{target}/train{target}0.png")

    data = racegan.Data(people, aligned=True)
    result = racegan.evaluate(data, tmp_path, translated=return_constant_face, **STUB_MODELS)
    values = get_values(result.metrics)
    assert values["target_rate"] == 1
    assert values["success"] < 0.1
    assert values["false_match_rate"] == 1
    assert result.metrics["methods"]["translator"]["skin"]["black"]["lightness_spread"]["value"] < 0.01
    (finding,) = [finding for finding in result.findings if "false match rate is 100.0%" in finding]
    assert "and 1.1%" in finding
    assert finding in result.report.read_text()


def test_model_and_its_output_files_score_alike(evaluate, translator, people, tmp_path):
    model_metrics = evaluate(model=translator, max_faces=16)
    report = (tmp_path / "report/report.html").read_text()
    assert json.loads((tmp_path / "report/metrics.json").read_text()) == model_metrics
    assert {path.stem for path in (tmp_path / "report/plots").iterdir()} == {"skin", "figure_5", "figure_6"}
    for text in ("image/jpeg", "valblack", str(people), "://"):
        assert text not in report
    assert "image/jpeg" in (tmp_path / "report/faces.html").read_text()

    racegan.translate_files(people / "val", "black,white", tmp_path / "files", model=translator, aligned=True)
    file_metrics = evaluate(translated=tmp_path / "files", max_faces=16)
    file_lightness, model_lightness = (
        metrics["methods"]["translator"]["skin"]["black"]["lightness"]["value"]
        for metrics in (file_metrics, model_metrics)
    )
    assert file_lightness == pytest.approx(model_lightness, abs=3)  # only the model is given each source domain
    assert get_values(file_metrics)["cycle_error"] is None
    assert get_values(model_metrics)["cycle_error"] > 0
    assert not (tmp_path / "report/plots/figure_6.png").exists()


@pytest.mark.parametrize(
    ("candidates", "expected"),
    [(["out/a/1.png", "out/b/1.png"], "out/a/1.png"), (["out/b/1.png"], None), (["out/1.png"], None)],
)
def test_output_file_is_matched_to_its_input_by_directory(candidates, expected):
    inputs = [Path("a/1.jpg"), Path("b/1.jpg")]
    assert _match_output(inputs[0], inputs, list(map(Path, candidates))) == (expected and Path(expected))


def test_small_data_gives_reasons_and_no_fallback_embedder(evaluate, small_data, tmp_path):
    metrics = evaluate(small_data, translated=return_input, embedder=None)
    scores = metrics["methods"]["translator"]
    assert "5 real people" in scores["target_rate"]["unavailable"]
    assert "facenet extra" in scores["source_rank1"]["unavailable"]
    assert "at least 20" in scores["kid"]["black"]["unavailable"]
    assert "unavailable" in metrics["table_one"]["translator"]["CC"]
    assert (tmp_path / "report/report.html").read_text().count("FaceNet could not be loaded") == 1


def test_training_images_are_excluded(evaluate, tmp_path):
    data = racegan.Data(write_people(tmp_path / "data", {"train": 4, "val": 1}), aligned=True)
    model = racegan.train(data, tmp_path / "run", preset="paper", size=64, width=2, steps=1).model
    metrics = evaluate(data, model=model, split="all")
    assert metrics["faces"] == 2
    assert metrics["left_out"]["the model trained on this picture or person"] == 8


def test_report_escapes_user_text(evaluate, tmp_path, monkeypatch):
    lines = ["file,race,gender"]
    for index in range(12):
        load_face_crop("black" if index % 2 else "white_men").resize((64 + index, 64)).save(tmp_path / f"{index}.png")
        lines.append(f"{index}.png,{'black' if index % 2 else 'white'},<script>")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    monkeypatch.setattr(compute_pattern_embedding, "__name__", "<script>")
    evaluate(tmp_path / "labels.csv", translated=return_input)
    report = (tmp_path / "report/report.html").read_text()
    assert "&lt;script&gt;" in report
    assert "<script>" not in report


@pytest.mark.parametrize("embedder", ["absent.onnx", "absent.py:embed", "failing.py:embed", "absent_directory"])
def test_shared_files_omit_the_error_of_an_embedder(small_data, tmp_path, embedder):
    (tmp_path / "failing.py").write_text("raise ValueError(f'no weights of Alice beside {__file__}')")
    options = {"translated": return_input, "backbone": compute_color_features, "embedder": f"{tmp_path}/{embedder}"}
    result = racegan.evaluate(racegan.Data(small_data, aligned=True), tmp_path / "report", **options)
    shared_text = read_shared_files(tmp_path / "report")
    assert "The embedder could not be loaded" in shared_text
    assert tmp_path.name not in shared_text
    assert "Alice" not in shared_text
    assert str(tmp_path) in result.notes[-1]


@pytest.mark.parametrize("where", [{"person": "alice,bob"}, {"subject": "alice,bob"}, {"file": "alice.png,bob.png"}])
def test_shared_files_omit_names_in_filters(evaluate, tmp_path, where):
    lines = ["file,race,subject"]
    for index, (person, domain) in enumerate([("alice", "black"), ("bob", "white"), ("carol", "white")]):
        load_face_crop().resize((64 + index, 64)).save(tmp_path / f"{person}.png")
        lines.append(f"{person}.png,{domain},{person}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    data = racegan.Data(tmp_path / "labels.csv", aligned=True, person_column="subject", where=where)
    assert evaluate(data, translated=return_input)["faces"] == 2
    assert "alice" not in read_shared_files(tmp_path / "report")


def test_full_disk_leaves_the_previous_report_whole(evaluate, small_data, tmp_path, monkeypatch):
    def raise_disk_full(path, value):
        raise OSError(errno.ENOSPC, "No space left on device")

    evaluate(small_data, translated=return_input)
    previous_files = read_directory_bytes(tmp_path / "report")
    monkeypatch.setattr("racegan.reporting.report.write_json", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        evaluate(small_data, translated=lambda image, target: image.rotate(90))
    assert read_directory_bytes(tmp_path / "report") == previous_files


def test_overwrite_replaces_a_legacy_report_and_keeps_user_files(evaluate, small_data, tmp_path):
    directory = tmp_path / "report"
    evaluate(small_data, translated=return_input)
    (directory / LEDGER_FILE).unlink()  # racegan 0.2 wrote none
    for name in ("figure_6.png", "user_plot.png"):
        shutil.copy(directory / "plots/skin.png", directory / "plots" / name)
    with pytest.raises(racegan.RaceGANError, match="`overwrite`"):
        evaluate(small_data, translated=return_input, overwrite=False)
    assert evaluate(small_data, translated=return_input, seed=1)["seed"] == 1
    assert {path.name for path in (directory / "plots").iterdir()} == {"skin.png", "user_plot.png"}


def test_command_forwards_options_and_prints_the_summary(run_cli, people, tmp_path):
    embedder_name = "helpers.py:compute_pattern_embedding"
    options = ["--backbone", "test_resnet", "--embedder", Path(__file__).parent / embedder_name, "--max-faces", 10]
    status, output = run_cli("evaluate", people, "--aligned", "--out", tmp_path, *options, "--strength", 0.5)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert status == 0
    assert metrics["faces"] == 10
    assert metrics["strength"] == 0.5
    assert metrics["backbone"] == "test_resnet"
    assert metrics["embedder"] == embedder_name
    assert "Left out 38" in output
    assert "among translated strangers" in output


def test_unlabeled_data_gets_the_metrics_that_need_no_labels(evaluate, translator, people):
    scores = evaluate(people / "val/black", model=translator, max_faces=10)["methods"]["translator"]
    assert scores["source_rank1"]["n"] == 10 * len(translator.domains)
    assert "Needs domain labels" in scores["target_rate"]["unavailable"]
    assert "Needs domain labels" in scores["cycle_error"]["unavailable"]


def test_parquet_data_with_other_labels_needs_a_label_map(evaluate, translator, people, tmp_path):
    paths = [path for domain in ("black", "white") for path in sorted((people / "val" / domain).iterdir())[:2]]
    cells = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
    (tmp_path / "data").mkdir()
    table = pd.DataFrame({"image": cells, "race": ["African", "African", "Caucasian", "Caucasian"]})
    table.to_parquet(tmp_path / "data/test-00000-of-00001.parquet")
    with pytest.raises(racegan.RaceGANError, match="`label_map` african=black,caucasian=white"):
        evaluate(tmp_path / "data", model=translator)
    metrics = evaluate(racegan.Data(tmp_path / "data", aligned=True, label_map={"African": "black"}), model=translator)
    assert metrics["faces_by_domain"] == {"black": {"used": 2, "declined": 0, "failed": 0}}
    assert "caucasian=white" in metrics["advice"]


def test_image_without_a_face_is_declined_and_not_failed(translator, tmp_path):
    for domain, image in (("black", load_portrait("black")), ("white", Image.new("RGB", (64, 64), "teal"))):
        (tmp_path / "data" / domain).mkdir(parents=True)
        image.resize((160, 160)).save(tmp_path / "data" / domain / "a.png")
    result = racegan.evaluate(tmp_path / "data", tmp_path / "report", model=translator, **STUB_MODELS)
    assert result.failed == {}
    assert list(result.declined) == ["white/a.png"]
    assert result.metrics["faces_by_domain"]["white"] == {"used": 0, "declined": 1, "failed": 0}


def test_embedder_receives_the_crop_on_which_it_works(evaluate):
    def embed_arcface_crops(images):
        if images[0].size == (112, 112):
            return [np.asarray(image, float)[50:60, 20:92].mean((0, 1)) - 100 for image in images]
        return np.ones((len(images), 3))

    metrics = evaluate(translated=return_input, embedder=embed_arcface_crops, face_crop="auto", max_faces=10)
    assert metrics["face_crop"] == "arcface"
    assert get_values(metrics)["source_rank1"] == 1
