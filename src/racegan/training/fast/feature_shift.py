"""The feature-shift loss: in a teacher's feature space, f(output) = f(input) + mean[target] - mean[source].

An adversarial loss pulls every face toward the target's mode. This loss preserves a face's offset from its domain.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from racegan.training.fast.regression import DomainRegression
from racegan.utils.distributed import SINGLE_PROCESS, ProcessGroup

DOMAIN_OFFSET_RETENTION = 0.5  # fraction of its offset along the discriminants that a face keeps
IDENTITY_BOOST = 0.4  # edits attenuate a face's individual traits, so the target amplifies them by this fraction
MAX_DISCRIMINANT_STD = 0.75  # a discriminant with a larger within-domain standard deviation is down-weighted
GENDER_PRIOR_COUNT = 50  # pseudo-count that shrinks each gender's mean toward its domain's mean
BIAS_WINDOW = 40  # effective number of translations in each direction's running mean error


class TranslationLabels(NamedTuple):
    """Labels of a batch of translations, each `(N,)`."""

    source: Tensor
    target: Tensor
    gender: Tensor

    def compute_directions(self, domain_count: int) -> Tensor:
        """Return the index `(N,)` of each translation's pair of source and target."""
        return self.source * domain_count + self.target


class FeatureShiftLoss(nn.Module):
    """The loss for one teacher with `feature_size` (F) outputs, over `domain_count` (D) domains."""

    projection: Tensor  # (F, D + F): to D discriminant coordinates, followed by F whitened features
    means: Tensor  # (D, 2, D + F): projected mean of each domain and gender
    bias: Tensor  # (D * D, F): running mean error of each pair of source and target

    def __init__(self, domain_count: int, feature_size: int) -> None:
        super().__init__()
        self.domain_count = domain_count
        self.register_buffer("projection", torch.zeros(feature_size, domain_count + feature_size))
        self.register_buffer("means", torch.zeros(domain_count, 2, domain_count + feature_size))
        self.register_buffer("bias", torch.zeros(domain_count * domain_count, feature_size))

    def fit_statistics(self, features: Tensor, regression: DomainRegression, genders: Tensor) -> None:
        """Fit the projection and the means to the `features` `(M, F)` of the real faces in `regression`."""
        std = features.std(0) + 1e-4
        means, residuals = regression.fit_values(features / std)
        variances, axes = torch.linalg.eigh(residuals.T.cov())
        variances = variances.clamp(min=0) + 1e-4

        # Partial whitening, since low-variance axes are mostly noise. Residuals get a mean squared norm of 1.
        whitening = axes * (variances + variances.mean() / 2) ** -0.25
        whitening /= (residuals @ whitening).square().sum(1).mean().sqrt() + 1e-4
        # Shrinkage LDA, scaled so that the mean of domain i maps to the i-th unit vector, minus a constant.
        centered_means = means - means.mean(0)
        discriminant = (axes / (variances + 2 * variances.mean())) @ (axes.T @ centered_means.T)
        discriminant = discriminant @ torch.linalg.pinv(centered_means @ discriminant, rtol=1e-4)
        projection = torch.cat([_shrink_overlapping_axes(discriminant, residuals), whitening], 1)

        self.projection.copy_(projection / std[:, None])
        self.means.copy_(compute_gender_means(means, residuals, regression.domains, genders) @ projection)

    def forward(
        self, input_features: Tensor, output_features: Tensor, labels: TranslationLabels
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Compute the loss terms from features `(N, F)` before and after translation.

        Returns:
            The terms, by their names in `metrics.jsonl`, and the whitened errors `(N, F)` for `update_bias`.
        """
        source_mean = self.means[labels.source, labels.gender]
        target_mean = self.means[labels.target, labels.gender]
        error = (output_features - input_features) @ self.projection - (target_mean - source_mean)
        offset = input_features @ self.projection - source_mean
        domain_offset, identity_offset = offset.tensor_split([self.domain_count], 1)
        identity_error = error[:, self.domain_count :]
        domain_error = error[:, : self.domain_count] + (1 - DOMAIN_OFFSET_RETENTION) * domain_offset
        terms = {
            "arrival": domain_error.square().sum(1).mean(),
            # The squared distance to the boosted target, minus a constant.
            "identity": (identity_error * (identity_error - 2 * IDENTITY_BOOST * identity_offset)).sum(1).mean(),
            # An error that all translations share is an artifact. This term has the gradient of its squared norm.
            "artefact": (identity_error * self.bias[labels.compute_directions(self.domain_count)]).sum(1).mean(),
        }
        return terms, identity_error

    def compute_target_rate(self, features: Tensor, targets: Tensor) -> Tensor:
        """Return the fraction of `features` `(N, F)` whose nearest domain mean is that of `targets` `(N,)`."""
        centers = self.means[..., : self.domain_count].mean(1)
        predictions = torch.cdist(features @ self.projection[:, : self.domain_count], centers).argmin(1)
        return (predictions == targets).float().mean()

    def update_bias(
        self, errors: Tensor, labels: TranslationLabels, process_group: ProcessGroup = SINGLE_PROCESS
    ) -> None:
        """Add the `errors` `(N, F)` of all processes to the running mean of each direction."""
        update_running_mean(self.bias, errors, labels.compute_directions(self.domain_count), process_group)


def compute_gender_means(means: Tensor, residuals: Tensor, domains: Tensor, genders: Tensor) -> Tensor:
    """Split domain `means` `(D, F)` by gender into `(D, 2, F)`, from the `residuals` `(M, F)` of labeled faces."""
    membership = F.one_hot(domains * 2 + genders, 2 * len(means)).float()
    offsets = membership.T @ residuals / (membership.sum(0)[:, None] + GENDER_PRIOR_COUNT)
    return means[:, None] + offsets.unflatten(0, (-1, 2))


def update_running_mean(means: Tensor, values: Tensor, indices: Tensor, process_group: ProcessGroup) -> None:
    """Add the `values` `(N, F)` of all processes to the rows `indices` `(N,)` of `means` `(rows, F)`, in place."""
    membership = F.one_hot(indices, len(means)).float()
    sums_and_counts = process_group.sum_tensor(membership.T @ F.pad(values, (0, 1), value=1))
    sums, counts = sums_and_counts.split([values.shape[1], 1], 1)
    means.copy_((means * BIAS_WINDOW + sums) / (BIAS_WINDOW + counts))


def _shrink_overlapping_axes(discriminant: Tensor, residuals: Tensor) -> Tensor:
    """Down-weight the axes along which domains overlap, where separating every face would require a caricature."""
    variances, axes = torch.linalg.eigh((residuals @ discriminant).T.cov())
    # The first eigenvalue is zero, so this is the variance along the second most discriminative axis.
    max_variance = variances[:3].max().clamp(1e-6, MAX_DISCRIMINANT_STD**2)
    return discriminant @ (axes * (max_variance / variances.clamp(min=max_variance)).sqrt())
