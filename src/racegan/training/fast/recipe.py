"""Training recipe of the `fast` preset.

1. Closed form: regression sets each domain's mean shape, texture, tone and irises.
2. Warm-up: only the source classifier is trained.
3. Refinement: the fields and the retoucher minimize the teachers' losses, plus regularizers.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import AdamW
from torch.optim.swa_utils import get_ema_multi_avg_fn

from racegan.data.cache import FaceBatch, FaceCache
from racegan.models.edit import sample_bilinear
from racegan.models.fast.generator import VIEW_SIZE, FastGenerator
from racegan.models.generator import UNKNOWN_DOMAIN, Conditions
from racegan.models.style import LATENT_SIZE
from racegan.training import defaults
from racegan.training.augment import flip_randomly, jitter_colors, make_jitter_grid
from racegan.training.fast.closed_form import fit_closed_form
from racegan.training.fast.feature_shift import TranslationLabels
from racegan.training.fast.muon import ConvolutionMuon
from racegan.training.fast.penalties import PENALTY_WEIGHTS, compute_edit_penalties
from racegan.training.fast.teacher_loss import TeacherLoss
from racegan.training.fast.transfer import copy_trained_weights, estimate_domain_mixture
from racegan.training.recipe import Recipe, RecipeConfig
from racegan.training.teachers import INPUT_SIZE
from racegan.training.trainer import Losses, Objective
from racegan.utils.errors import RaceGANError

CROP_SIZE = 224
MAX_CLOSED_FORM_FACES = 6000  # over all domains; more faces would barely change a mean
CALIBRATION_FACE_COUNT = 300
WARMUP_FRACTION = 0.4  # of all steps; a warm-up step is much cheaper than a refinement step
LEARNING_RATE_RAMP_STEPS = 20
CLASSIFIER_LEARNING_RATE = 3e-3
MUON_LEARNING_RATE_FACTOR = 6.0
JITTER_ZOOM = 1.05  # keeps the crop's border out of a jittered image


class FastRecipe(Recipe):
    """Trains `online_generator`. `generator` is its exponential moving average."""

    default_learning_rate = 3e-3
    default_steps = defaults.FAST_STEPS
    checkpoint_interval = 200
    supports_initial_model = True
    supports_identity_model = True
    generator: FastGenerator

    def __init__(self, generator: FastGenerator, faces: FaceCache, config: RecipeConfig) -> None:
        super().__init__(generator, faces, config)
        self.online_generator = generator.to(config.device)
        self._completed_warmup_steps: int | None = None
        self._teacher_loss = TeacherLoss(config)
        if config.is_new_run:
            self._fit_initial_state()
        self.generator = copy.deepcopy(generator).eval().requires_grad_(False)
        self.networks = nn.ModuleDict({"live": generator, "average": self.generator, **self._teacher_loss.losses})
        self.networks.to(config.device)
        self.objectives = {"classifier": self._create_classifier_objective(), "editor": self._create_editor_objective()}

    @staticmethod
    def resolve_options(user_options: Mapping[str, int]) -> tuple[int, dict[str, int]]:
        for name, value in user_options.items():
            raise RaceGANError(f"The fast preset takes no `{name}`, got {value}. It works on images of any size.")
        return CROP_SIZE, {}

    @staticmethod
    def transfer_weights(
        generator: FastGenerator,
        initial_generator: FastGenerator,
        domain_indices: Sequence[int | None],
        faces: FaceCache,
    ) -> None:
        batches = faces.iter_batches(CALIBRATION_FACE_COUNT // len(domain_indices))
        mixture = estimate_domain_mixture(initial_generator, batches, domain_indices)
        copy_trained_weights(generator, initial_generator, mixture)

    def on_resume(self) -> None:
        # Extending a run raises its step count, but must not reopen a warm-up that has ended.
        if self.objectives["editor"].count_updates():
            self._completed_warmup_steps = self.objectives["classifier"].count_updates()

    def count_warmup_steps(self, step_count: int) -> int:
        if self._completed_warmup_steps is not None:
            return self._completed_warmup_steps
        return int(step_count * WARMUP_FRACTION)

    def run_step(self, step: int, step_count: int) -> Losses:
        warmup_count = self.count_warmup_steps(step_count)
        if step < warmup_count:
            return self._run_warmup_step(step, warmup_count)
        return self._run_refinement_step(step - warmup_count, step_count - warmup_count)

    def _create_classifier_objective(self) -> Objective:
        classifier = self.online_generator.classifier
        parameters = [parameter for parameter in classifier.parameters() if parameter.requires_grad]
        optimizer = AdamW(parameters, CLASSIFIER_LEARNING_RATE, weight_decay=0.1, fused=True)
        return Objective(
            classifier, self._compute_classifier_losses, optimizer, process_group=self.config.process_group
        )

    def _create_editor_objective(self) -> Objective:
        generator, learning_rate = self.online_generator, self.config.learning_rate
        rate_factors = {
            generator.corrections: 4.0,
            generator.modes: 4.0,
            generator.retoucher: 1.0,
            generator.head: 0.6,
            generator.style: 0.6,
        }
        # With Adam, the teachers' noisy gradients can collapse the retoucher's output, and it converges more slowly.
        kernels = generator.retoucher.list_hidden_kernels()
        muon = ConvolutionMuon(kernels, learning_rate * MUON_LEARNING_RATE_FACTOR, weight_decay=0.02, momentum=0.9)
        parameter_groups = []
        for module, factor in rate_factors.items():
            parameters = [parameter for parameter in module.parameters() if parameter not in set(kernels)]
            parameter_groups.append({"params": parameters, "lr": learning_rate * factor})
        adam = AdamW(parameter_groups, betas=(0.8, 0.99), weight_decay=0.01, fused=True)
        modules = nn.ModuleList(rate_factors)
        return Objective(modules, self._compute_editor_losses, adam, muon, process_group=self.config.process_group)

    @torch.no_grad()
    def _fit_initial_state(self) -> None:
        """Fit the generator's closed form and the teachers' statistics, in one pass over the data."""
        genders: list[Tensor] = []
        features: list[dict[str, Tensor]] = []

        def iter_batches() -> Iterator[FaceBatch]:
            for batch in self.faces.iter_batches(MAX_CLOSED_FORM_FACES // self.online_generator.domain_count):
                images = sample_bilinear(batch.images, make_jitter_grid(batch.images, INPUT_SIZE, JITTER_ZOOM))
                genders.append(batch.gender)
                features.append(self._teacher_loss.extract_features(images))
                yield batch

        regression = fit_closed_form(self.online_generator, iter_batches())
        self._teacher_loss.fit_statistics(features, regression, torch.cat(genders).cpu())

    def _run_warmup_step(self, step: int, step_count: int) -> Losses:
        cosine_decay = 0.02 + 0.98 * math.cos(step / step_count * math.pi / 2) ** 2
        rate_factor = min((step + 1) / LEARNING_RATE_RAMP_STEPS, cosine_decay)
        losses = self.objectives["classifier"].update(rate_factor, self._sample_batch(3 * self.config.batch_size))
        if step == step_count - 1:
            self._calibrate_classifier()
        self.generator.classifier.load_state_dict(self.online_generator.classifier.state_dict())
        return losses

    @torch.no_grad()
    def _calibrate_classifier(self) -> None:
        generator = self.online_generator
        classifier = generator.classifier.eval()
        logits, domains = [], []
        for batch in self.faces.iter_batches(CALIBRATION_FACE_COUNT // generator.domain_count):
            face = generator.measure_face(generator.resize_to_view(batch.images))
            logits.append(classifier(face.texture, face.descriptors)[2])
            domains.append(batch.domain)
        classifier.calibrate_margin(torch.cat(logits), torch.cat(domains))
        # Batch normalization uses its running statistics from now on, so all processes need the same ones.
        for buffer in classifier.buffers():
            buffer.copy_(self.config.process_group.broadcast(buffer.cpu()))

    def _run_refinement_step(self, step: int, step_count: int) -> Losses:
        # Each face has two targets if possible, so that the teachers' features of the input serve twice.
        domain_count = self.online_generator.domain_count
        target_count = min(2, domain_count - 1)
        batch = self._sample_batch(math.ceil(self.config.batch_size / target_count))
        permutations = torch.rand(domain_count - 1, len(batch.domain), device=self.config.device).argsort(0)
        targets = (batch.domain + permutations[:target_count] + 1) % domain_count
        labels = TranslationLabels(
            batch.domain.repeat(target_count), targets.flatten(), batch.gender.repeat(target_count)
        )

        rate_factor = min((step + 1) / LEARNING_RATE_RAMP_STEPS, 1, 2 * (1 - step / step_count) + 0.02)
        losses = self.objectives["editor"].update(rate_factor, batch.images, labels)
        with torch.no_grad():
            self._teacher_loss.update_statistics(losses, labels)
            # Frozen parameters are equal in both generators, so averaging does not change them.
            update_average = get_ema_multi_avg_fn(1 - max(0.005, 8 / (8 + step)))
            update_average(list(self.generator.parameters()), list(self.online_generator.parameters()), step)
        return losses

    def _sample_batch(self, size: int) -> FaceBatch:
        """Sample faces with a random flip and exposure."""
        batch = self.faces.sample_batch(size)
        exposure = torch.exp(torch.randn(size, 1, 1, 1, device=self.config.device) * 0.08)
        return batch._replace(images=flip_randomly(batch.images).mul_(exposure).clamp_(max=1))

    def _compute_classifier_losses(self, batch: FaceBatch) -> Losses:
        with torch.no_grad():
            view = sample_bilinear(batch.images, make_jitter_grid(batch.images, VIEW_SIZE, 1.04))
            face = self.online_generator.measure_face(jitter_colors(view))
        _, logits, _ = self.online_generator.classifier.train()(face.texture, face.descriptors)
        loss = F.cross_entropy(logits, batch.domain, label_smoothing=0.05)
        return {"loss": loss, "classifier": loss}

    def _compute_editor_losses(self, images: Tensor, labels: TranslationLabels) -> Losses:
        """Translate each of `images` `(N, 3, H, W)` into several targets. `labels` has a multiple of N rows."""
        generator, device = self.online_generator.eval(), self.config.device
        count = len(labels.target)
        repeats = count // len(images)
        encoding, matte, _ = generator.analyze_view(generator.resize_to_view(images))
        encoding = _repeat_batch(encoding, repeats)
        skin = _repeat_batch(matte and matte.compute_alpha(images), repeats)

        latent_scale = torch.rand(count, 1, device=device).square()
        latent = torch.randn(count, LATENT_SIZE, device=device) * latent_scale
        strength = torch.ones(count, device=device)
        conditions = Conditions(labels.target, latent, strength, torch.full_like(labels.target, UNKNOWN_DOMAIN))
        vectors = generator.embed_conditions(conditions)
        deformation = generator.predict_fields(encoding, vectors)
        edit = generator.build_edit(encoding, vectors, deformation)
        assert edit.flow is not None

        # The warp is composed with the jitter, so that input and output are each resampled once and equally sharp.
        grid = make_jitter_grid(images, INPUT_SIZE, JITTER_ZOOM)
        inputs = sample_bilinear(images, grid)
        recolored = edit._replace(flow=None).apply(_repeat_batch(images, repeats), skin)
        grid = _repeat_batch(grid, repeats)
        outputs = sample_bilinear(recolored, grid + sample_bilinear(edit.flow, grid))

        input_features = self._teacher_loss.extract_features(inputs)
        input_features = {name: _repeat_batch(features, repeats) for name, features in input_features.items()}
        losses = self._teacher_loss.compute_losses(input_features, self._teacher_loss.extract_features(outputs), labels)
        for name, penalty in compute_edit_penalties(generator, encoding, deformation).items():
            losses[name] = penalty
            losses["loss"] = losses["loss"] + PENALTY_WEIGHTS[name] * penalty
        return losses | {"edit_size": (outputs - _repeat_batch(inputs, repeats)).abs().mean()}


def _repeat_batch(value: Any, repeats: int) -> Any:
    """Tile a tensor, or every tensor in nested named tuples, along the batch dimension."""
    if isinstance(value, Tensor):
        return torch.cat([value] * repeats)
    return type(value)(*(_repeat_batch(field, repeats) for field in value))
