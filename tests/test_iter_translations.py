"""The batch iterator that all directory jobs share."""

import pytest
from helpers import compute_abs_difference, load_face_crop
from PIL import Image

import racegan
from racegan.inference import streaming
from racegan.inference.prepared_image import Face
from racegan.inference.requests import Request
from racegan.inference.streaming import TranslationJob, iter_translations
from racegan.inference.translator import TranslatedImage

REQUESTS = [Request("black", seed=seed) for seed in range(5)]


@pytest.fixture
def batch_calls(monkeypatch):
    """Replace the networks. Each output's red value is its seed, and a width of 13 exhausts memory."""
    calls = []

    def translate_batch(self, images, requests, *_):
        calls.append([len(image_requests) for image_requests in requests])
        if any(image.width == 13 for image in images):
            raise MemoryError
        faces = [Face(None, (0, 0, 1, 1)), Face(None, (0, 0, 1, 1), "covered"), Face(None, (0, 0, 1, 1))]
        return [
            TranslatedImage([Image.new("RGB", (1, 1), (request.seed, 0, 0)) for request in image_requests], faces)
            for image_requests in requests
        ]

    monkeypatch.setattr(racegan.Translator, "translate_batch", translate_batch)
    return calls


def create_jobs(*widths):
    return [TranslationJob(index, Image.new("RGB", (width, 10)), REQUESTS) for index, width in enumerate(widths)]


def get_seeds(result):
    return [image.getpixel((0, 0))[0] for image in result.outputs]


def test_iter_translations_matches_translate_and_reports_errors_in_order(translator, tmp_path):
    load_face_crop().save(tmp_path / "face.png")
    jobs = [
        TranslationJob("missing", tmp_path / "missing.png", REQUESTS[:1]),
        TranslationJob("file", tmp_path / "face.png", REQUESTS[:2]),
        TranslationJob("no requests", tmp_path / "missing.png", []),
        TranslationJob("wall", Image.new("RGB", (64, 64), "tan"), REQUESTS[:1]),
    ]
    missing, translated, empty, wall = iter_translations(translator, jobs, aligned=True)
    assert "cannot be read" in str(missing.error)
    expected = translator.translate(load_face_crop(), "black", seed=1, aligned=True)
    assert compute_abs_difference(translated.outputs[1], expected).max() <= 1
    assert empty.job.key == "no requests"
    assert empty.error is None
    assert isinstance(wall.error, racegan.DeclinedError)
    assert wall.declined_count == 1


@pytest.mark.parametrize(("aligned", "batch_sizes"), [(True, [8, 8, 4]), (False, [1] * 20)])
def test_iter_translations_batches_only_crops(translator, batch_calls, aligned, batch_sizes):
    results = list(iter_translations(translator, create_jobs(*[10] * 20), aligned))
    assert [result.job.key for result in results] == list(range(20))
    assert sorted(map(len, batch_calls), reverse=True) == batch_sizes
    assert results[0].translated_count == 2


def test_iter_translations_fails_only_the_image_that_exhausts_memory(translator, batch_calls):
    first, second, third = iter_translations(translator, create_jobs(10, 13, 10), aligned=True)
    assert "memory" in str(second.error)
    assert get_seeds(first) == get_seeds(third) == [0, 1, 2, 3, 4]


def test_iter_translations_splits_results_that_exceed_the_budget(translator, batch_calls, monkeypatch):
    monkeypatch.setattr(streaming, "MAX_OUTPUT_PIXELS", 200)
    results = list(iter_translations(translator, create_jobs(10), aligned=False))
    assert [get_seeds(result) for result in results] == [[0, 1], [2, 3], [4]]
    assert results[1].requests == REQUESTS[2:4]


def test_iter_translations_postprocesses_within_the_budget_and_stops_at_an_error(translator, batch_calls, monkeypatch):
    def postprocess(translation):
        if translation.index == 2:
            raise racegan.PictureError("cannot be written")
        return translation.request.seed

    monkeypatch.setattr(streaming, "MAX_BUFFERED_PIXELS", 100 * (streaming.WORKING_COPIES + 2))
    (result,) = iter_translations(translator, create_jobs(10), False, postprocess)
    assert result.outputs == [0, 1]
    assert str(result.error) == "cannot be written"
    assert batch_calls == [[2], [2]]
