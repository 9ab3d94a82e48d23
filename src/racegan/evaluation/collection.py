"""One pass over the test faces that translates them and keeps their measurements, not their images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from racegan.adapters.base import Array
from racegan.evaluation.methods import TRANSLATOR, Method, MethodOutput
from racegan.metrics.color import compute_color_difference, compute_psnr, measure_cheek_lab
from racegan.metrics.evaluation_models import EvaluationModels
from racegan.metrics.evaluation_set import EvaluationSet
from racegan.metrics.face_sample import FaceSample
from racegan.utils.errors import PictureError

SPREAD_SEED_COUNT = 4
SPREAD_PERSON_COUNT = 40  # per source domain; for everyone, further seeds would be most of the translations
GRID_ROW_COUNT = 6
Row = dict[str, Any]


@dataclass
class Measurements:
    """The measurements of all faces.

    Attributes:
        real: One row per face, with `face_index`, `person`, `source`, `gender`, `features`, `embedding` and `lab`.
        translated: For each method, one row per face and target. It has the columns of `real`, measured on the
            translation, and `target`, `psnr`, `cycle_error`, `seed_lightness_std` and `seed_pixel_std`.
        grids: For each source domain, rows of face crops: the input, and then its translation into each target.
    """

    real: pd.DataFrame
    translated: dict[str, pd.DataFrame]
    grids: dict[str, list[list[Image.Image]]]


class _Crops(NamedTuple):
    tight: Image.Image
    for_embedder: Image.Image


def stack_column(column: pd.Series) -> Array:
    """Stack a column of vectors into an array of shape ``(N, D)``."""
    return np.stack(list(column))


def collect_measurements(
    evaluation_set: EvaluationSet,
    methods: Mapping[str, Method],
    targets: Sequence[str],
    models: EvaluationModels,
    seed: int,
) -> Measurements:
    """Translate every test face into every target with every method, and measure the results."""
    collector = _Collector(evaluation_set, methods, models, seed)
    for faces in evaluation_set.iter_face_batches(evaluation_set.test_samples, "Scoring"):
        collector.add_batch(faces, targets)
    if not collector.translated_rows[TRANSLATOR]:
        raise evaluation_set.make_no_usable_images_error()
    columns = list(collector.translated_rows[TRANSLATOR][0])
    tables = {name: pd.DataFrame(rows, columns=columns) for name, rows in collector.translated_rows.items()}
    return Measurements(pd.DataFrame(collector.real_rows), tables, collector.grids)


class _Collector:
    """Accumulates rows. Its dictionaries are keyed by face index, which is the position in `real_rows`."""

    def __init__(
        self, evaluation_set: EvaluationSet, methods: Mapping[str, Method], models: EvaluationModels, seed: int
    ) -> None:
        self._evaluation_set = evaluation_set
        self._methods = methods
        self._models = models
        self._seed = seed
        self._real_crops: dict[int, _Crops] = {}  # of the current batch
        self._spread_people: defaultdict[str, set[Any]] = defaultdict(set)  # by source domain
        self.real_rows: list[Row] = []
        self.translated_rows: dict[str, list[Row]] = {name: [] for name in methods}
        self.grids: defaultdict[str, list[list[Image.Image]]] = defaultdict(list)

    def add_batch(self, batch: Sequence[FaceSample], targets: Sequence[str]) -> None:
        faces = dict(enumerate(batch, len(self.real_rows)))
        self._add_real_rows(faces)
        grid_rows = {index: [face.extract_crop()] for index, face in faces.items()}
        for target in targets:
            translator_crops = self._add_translated_rows(TRANSLATOR, faces, target)
            # The baselines get only the faces that the translator processed, so that the scores are comparable.
            translated_faces = {index: faces[index] for index in translator_crops}
            for name in self._methods.keys() - {TRANSLATOR}:
                self._add_translated_rows(name, translated_faces, target)
            for index, row in grid_rows.items():
                crops = translator_crops.get(index)
                row.append(crops.tight if crops else Image.new("RGB", row[0].size, "lightgray"))
        for index, face in faces.items():
            if len(self.grids[face.sample.domain]) < GRID_ROW_COUNT:
                self.grids[face.sample.domain].append(grid_rows[index])

    def _add_real_rows(self, faces: Mapping[int, FaceSample]) -> None:
        self._real_crops = {index: self._extract_crops(face, face.image) for index, face in faces.items()}
        for index, measurements in self._measure_crops(self._real_crops, use_cache=True).items():
            sample = faces[index].sample
            labels = {"person": sample.group_id, "source": sample.domain, "gender": sample.gender}
            self.real_rows.append({"face_index": index, **labels, **measurements})
            if len(self._spread_people[sample.domain]) < SPREAD_PERSON_COUNT:
                self._spread_people[sample.domain].add(sample.group_id)

    def _add_translated_rows(self, name: str, faces: Mapping[int, FaceSample], target: str) -> dict[int, _Crops]:
        """Add the rows of one method and target, and return the crops of the translations that succeeded."""
        method = self._methods[name]
        repeated_faces = {
            index: face for index, face in faces.items() if method.is_repeatable and face.sample.domain != target
        }
        spread_faces = {
            index: face
            for index, face in repeated_faces.items()
            if face.sample.group_id in self._spread_people[face.sample.domain]
        }
        other_faces = {index: face for index, face in faces.items() if index not in spread_faces}
        seed_count = 1 + SPREAD_SEED_COUNT if method.is_stochastic else 1
        results = self._translate_faces(method, other_faces, target, 1)
        results |= self._translate_faces(method, spread_faces, target, seed_count)

        outputs = {}
        for index, result in sorted(results.items()):
            if isinstance(result, MethodOutput):
                outputs[index] = result
            elif name == TRANSLATOR and faces[index].sample.domain != target:  # many tools skip the source domain
                self._evaluation_set.record_failure(faces[index].sample, result)

        crops = {index: self._extract_crops(faces[index], output.image) for index, output in outputs.items()}
        changed_crops = {index: crops[index] for index in crops if not self._equals_real_crops(index, crops[index])}
        measurements = self._measure_crops(changed_crops, use_cache=False)
        repeated_outputs = {index: output for index, output in outputs.items() if index in repeated_faces}
        cycle_errors = self._compute_cycle_errors(method, faces, repeated_outputs, target)
        for index, output in outputs.items():
            spreads = _compute_seed_spread(output.seed_crops) if index in spread_faces else (np.nan, np.nan)
            translation_columns = {
                "target": target,
                "psnr": compute_psnr(crops[index].tight, self._real_crops[index].tight),
                "cycle_error": cycle_errors.get(index, np.nan),
                "seed_lightness_std": spreads[0],
                "seed_pixel_std": spreads[1],
            }
            self.translated_rows[name].append(self.real_rows[index] | measurements.get(index, {}) | translation_columns)
        return crops

    def _translate_faces(
        self, method: Method, faces: Mapping[int, FaceSample], target: str, seed_count: int
    ) -> dict[int, MethodOutput | PictureError]:
        seeds = range(self._seed, self._seed + seed_count)
        return dict(zip(faces, method.translate(list(faces.values()), target, seeds), strict=True))

    def _compute_cycle_errors(
        self, method: Method, faces: Mapping[int, FaceSample], outputs: Mapping[int, MethodOutput], target: str
    ) -> dict[int, float]:
        """Translate each output back to its source domain, and return the mean absolute error in gray levels."""
        faces_by_source: defaultdict[str, dict[int, FaceSample]] = defaultdict(dict)
        for index, output in outputs.items():
            face = faces[index]
            if face.sample.domain:
                translated_face = FaceSample(
                    replace(face.sample, domain=target), output.image.convert("RGB"), face.landmarks
                )
                faces_by_source[face.sample.domain][index] = translated_face

        errors = {}
        for source, translated_faces in faces_by_source.items():
            for index, result in self._translate_faces(method, translated_faces, source, 1).items():
                if isinstance(result, MethodOutput):
                    difference = compute_color_difference(
                        faces[index].extract_crop(result.image), faces[index].extract_crop()
                    )
                    errors[index] = np.abs(difference).mean()
        return errors

    def _extract_crops(self, face: FaceSample, image: Image.Image) -> _Crops:
        tight_crop = face.extract_crop(image)
        face_crop = self._models.face_crop
        return _Crops(tight_crop, tight_crop if face_crop == "tight" else face.extract_crop(image, face_crop))

    def _equals_real_crops(self, index: int, crops: _Crops) -> bool:
        pairs = zip(crops, self._real_crops[index], strict=True)
        return all(crop.tobytes() == real_crop.tobytes() for crop, real_crop in pairs)

    def _measure_crops(self, crops: Mapping[int, _Crops], use_cache: bool) -> dict[int, Row]:
        backbone, embedder = self._models.backbone, self._models.embedder
        tight_crops = [pair.tight for pair in crops.values()]
        features = backbone.compute_cached_features(tight_crops) if use_cache else backbone(tight_crops)
        embeddings = list(embedder([pair.for_embedder for pair in crops.values()])) if embedder else [None] * len(crops)
        return {
            index: {
                "features": features[position].astype(np.float32),
                "embedding": embeddings[position],
                "lab": measure_cheek_lab(tight_crops[position]),
            }
            for position, index in enumerate(crops)
        }


def _compute_seed_spread(crops: Sequence[Image.Image]) -> tuple[float, float]:
    """Return the standard deviation over seeds of the cheek lightness and of the pixels; 0 with no further seeds."""
    if not crops:
        return 0.0, 0.0
    lightness_std = np.std([measure_cheek_lab(crop)[0] for crop in crops], ddof=1)
    pixel_std = np.array(crops)[:, ::4, ::4].std(0, ddof=1).mean()
    return float(lightness_std), float(pixel_std)
