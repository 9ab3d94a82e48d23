"""Train the bundled network that predicts the color range of skin of each tone.

    python tools/train_complexion.py CROPS RUN

It uses the bundled face parser and mesh network, and no labels. Each checkpoint writes RUN/complexion.safetensors.
"""

from itertools import batched
from pathlib import Path
from typing import NamedTuple

import torch
from arguments import add_training_arguments, make_argument_parser
from face_analysis import create_analysis_generator, load_image_batch
from torch import Tensor
from torch.nn import functional as F
from training_utils import CHECKPOINT_INTERVAL, compute_one_cycle_factor, run_trainer, save_weights

from racegan.models.color import BLACK_OFFSET, to_opponent_colors
from racegan.models.edit import compute_weighted_mean
from racegan.models.fast.complexion import LEVEL_COUNT, MEDIAN_INDEX, QUANTILES, Complexion
from racegan.models.fast.tone import compute_tone_features
from racegan.training.trainer import Losses, Objective, Trainer
from racegan.utils.progress import track_progress

BATCH_SIZE = 512
MEASUREMENT_BATCH_SIZE = 16
SKIN_THRESHOLD = 0.9
MIN_SKIN_FRACTION = 0.25
MIN_LIP_AREA = 40  # pixels


class SkinStatistics(NamedTuple):
    """Colors are in the opponent space: lightness and two chroma channels."""

    max_brightness: Tensor  # (N, 1): of the face's surroundings
    lip_colors: Tensor  # (N, 3, 1)
    skin_colors: Tensor  # (N, 3, len(QUANTILES)): at each quantile of lightness
    chroma_deviation: Tensor  # (N,): the mean distance of the pixels' chroma from `skin_colors`


class ComplexionTrainer(Trainer):
    checkpoint_interval = CHECKPOINT_INTERVAL

    def __init__(self, statistics: SkinStatistics) -> None:
        self.networks = self.network = Complexion()
        self.statistics = statistics
        self.tones = statistics.skin_colors[:, :, MEDIAN_INDEX, None, None]
        lightness = self.tones[:, 0, 0, 0]
        # The extreme levels have too few faces, and take the values of their neighbors.
        neighbor_count = max(1, len(lightness) // 25)
        for index, level in enumerate(torch.linspace(0, 1, LEVEL_COUNT).clamp(0.15, 0.86)):
            neighbors = (lightness - level).abs().argsort()[:neighbor_count]
            self.network.usual[index] = compute_tone_features(self.tones[neighbors])[:, 1:].median(0).values
        # The darkest and the lightest faces are rare, so they are oversampled.
        bins = (lightness * 10).long()
        self.sample_weights = bins.bincount()[bins] ** -0.7
        optimizer = torch.optim.AdamW(self.network.parameters(), lr=1e-2, weight_decay=0.05)
        self.objectives = {"complexion": Objective(self.network, self._compute_losses, optimizer)}

    def run_step(self, step: int, step_count: int) -> Losses:
        indices = torch.multinomial(self.sample_weights, BATCH_SIZE, replacement=True)
        return self.objectives["complexion"].update(compute_one_cycle_factor(step, step_count, 0.3), indices)

    def on_checkpoint(self, step: int, output_directory: Path) -> None:
        save_weights(self.network.state_dict(), output_directory / "complexion.safetensors")

    def _compute_losses(self, indices: Tensor) -> Losses:
        target = SkinStatistics(*(field[indices] for field in self.statistics))
        tones = self.tones[indices]
        skin_colors, chroma_scale, lip_colors = self.network.predict_palette(tones, target.max_brightness)
        errors = torch.cat([skin_colors - target.skin_colors, lip_colors - target.lip_colors], 2)
        color_loss = (errors / (tones[:, :1, 0] + BLACK_OFFSET)).abs().mean()
        deviation_loss = (chroma_scale[:, 0, 0] / 30 / (target.chroma_deviation + 1e-3)).log().abs().mean()
        return {"loss": color_loss + 0.05 * deviation_loss, "color_loss": color_loss, "deviation_loss": deviation_loss}


def compute_quantile_colors(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean color near each quantile of lightness of `pixels` (3, P), and the chroma's mean deviation."""
    pixels = pixels[:, pixels[0].argsort()]
    ranks, quantiles = torch.linspace(0, 1, pixels.shape[1]), torch.tensor(QUANTILES)
    assignments = F.one_hot((ranks[:, None] - quantiles).abs().argmin(1), len(QUANTILES)).float()
    colors = pixels @ assignments / assignments.sum(0)
    colors[0] = pixels[0].quantile(quantiles)
    residuals = pixels - colors @ assignments.T
    return colors, residuals[1:].norm(dim=0).mean()


@torch.no_grad()
def measure_skin(paths: list[Path]) -> SkinStatistics:
    """Measure each face crop that shows enough skin and lips."""
    generator, rows = create_analysis_generator(), []
    path_batches = list(batched(paths, MEASUREMENT_BATCH_SIZE, strict=False))
    for path_batch in track_progress(path_batches, "Measuring", len(path_batches)):
        images = generator.resize_to_view(load_image_batch(path_batch))
        faces, colors = generator.measure_face(images), to_opponent_colors(images)
        lips = faces.segmentation.features[:, 2:3]
        matte = generator.perception.compute_matte(
            faces.segmentation.logits, faces.segmentation.features, faces.context
        )
        skin = matte.compute_alpha(images) * (1 - lips)
        lip_colors = compute_weighted_mean(colors, lips.square())[..., 0]
        for index, is_skin in enumerate(skin[:, 0] > SKIN_THRESHOLD):
            if is_skin.float().mean() > MIN_SKIN_FRACTION and lips[index].sum() > MIN_LIP_AREA:
                skin_colors, chroma_deviation = compute_quantile_colors(colors[index][:, is_skin])
                rows.append((faces.background_peak[index], lip_colors[index], skin_colors, chroma_deviation))
    if not rows:
        raise SystemExit(f"None of the {len(paths)} JPEG files shows enough skin and lips.")
    return SkinStatistics(*map(torch.stack, zip(*rows, strict=True)))


def main() -> None:
    parser = make_argument_parser(__doc__, "crop_directory")
    add_training_arguments(parser, default_step_count=3000)
    parser.add_argument("--max-images", type=int, default=6000)
    args = parser.parse_args()
    torch.manual_seed(0)
    statistics = measure_skin(sorted(args.crop_directory.glob("*.jpg"))[: args.max_images])
    run_trainer(ComplexionTrainer(statistics), args.run_directory, args.steps)


if __name__ == "__main__":
    main()
