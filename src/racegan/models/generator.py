"""The interface that every preset's generator implements.

A *crop* is the square around an aligned face. A *view* is the generator's input: a square that is centered on the crop
and may be wider. A *context crop* shows the whole person at a low resolution.
"""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from racegan.models.edit import Edit, resize_tensor
from racegan.models.matte import Matte
from racegan.utils.stages import EAGER_BACKEND, Backend

Parts = Literal["both", "tone", "features"]  # tone: skin color. features: shape, shading and irises
UNKNOWN_DOMAIN = -1  # the source domain index of a face without a label
# Why a face is declined. The first reason that applies is reported.
DECLINE_REASONS = (
    "no face fills the crop",
    "the face is mostly covered",
    "the face's shape cannot be made out",
    "the skin cannot be told from what is around it",
)


class Conditions(NamedTuple):
    """The conditioning inputs for a batch of translations."""

    target: Tensor  # (N,): target domain indices
    latent: Tensor  # (N, LATENT_SIZE)
    strength: Tensor  # (N,)
    source: Tensor  # (N,): source domain indices, or UNKNOWN_DOMAIN


class ContextCrop(NamedTuple):
    """An upright image of a person, at the scale that the generator's segmentation requires."""

    pixels: Tensor  # (N, 3, H, W) in [0, 1]
    corner: tuple[int, int]  # top row and left column of the face crop
    valid_mask: Tensor | None = None  # (N, 1, H, W): 0 where the pixels are padding beyond the image
    region_logits: Tensor | None = None  # (N, R, H, W): region logits, set by segmentation
    person_mask: Tensor | None = None  # (N, 1, H, W): mask of the whole person with clothes, set by segmentation


class Observation(NamedTuple):
    """The target-independent result of analyzing a batch of faces."""

    encoding: Any  # the encoding that `Generator.edit` takes; its type depends on the generator
    matte: Matte | None = None  # the person's skin, over the context crop if there is one, and otherwise over the view
    decline_flags: Tensor | None = None  # (N, len(DECLINE_REASONS)), boolean: the reasons that apply


class Generator(nn.Module, ABC):
    """Analyzes a face once, and then predicts an `Edit` for any number of conditions."""

    backend: Backend = EAGER_BACKEND  # runs the stages, if the generator has any
    domain_count: int  # number of domains
    view_scale: float  # width of the view of a face in a full image, in crop widths
    accepts_any_geometry = False  # whether it accepts crops that are framed differently from its training crops
    context_crop_size = 0  # pixels per crop width in a context crop; 0 if it edits nothing outside the view

    @abstractmethod
    def get_view_size(self, crop_size: float) -> int:
        """Return the input resolution, in pixels per crop width, for a face whose crop is `crop_size` pixels wide."""

    def segment_person(self, context: ContextCrop) -> ContextCrop:
        """Segment the person in `context`. This comes first, since it may show that `context` is too small."""
        return context

    @abstractmethod
    def analyze_view(self, view: Tensor, view_scale: float = 1, context: ContextCrop | None = None) -> Observation:
        """Do all target-independent work on `view` `(N, 3, S, S)` in [0, 1], which is `view_scale` crops wide."""

    @abstractmethod
    def generate_edit(self, encoding: Any, conditions: Conditions, parts: Parts = "both") -> Edit:
        """Return the edit of the view, restricted to `parts`."""

    @abstractmethod
    def compute_code(self, encoding: Any, conditions: Conditions) -> Tensor:
        """Return the code `(N, D)` from which the output is decoded, for the analysis in the paper's section V-B."""

    @abstractmethod
    def get_options(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild this generator, given its number of domains."""

    def resize_to_view(self, crops: Tensor) -> Tensor:
        """Resize `crops` `(N, 3, H, W)` to the generator's input resolution."""
        size = self.get_view_size(max(crops.shape[2:]))
        return resize_tensor(crops, (size, size))

    def forward(self, crops: Tensor, target: Tensor, latent: Tensor, strength: Tensor) -> Tensor:
        """Return the images of `translate_crops`."""
        return self.translate_crops(crops, target, latent, strength)[0]

    def translate_crops(self, crops: Tensor, target: Tensor, latent: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
        """Translate aligned `crops` `(N, 3, H, W)` in [0, 1]. See `Conditions` for the other arguments.

        Returns:
            The translation of every crop, even a declined one, and the flags `(N, len(DECLINE_REASONS))`.
        """
        encoding, matte, decline_flags = self.analyze_view(self.resize_to_view(crops))
        if decline_flags is None:
            decline_flags = crops.new_zeros(crops.shape[0], len(DECLINE_REASONS), dtype=torch.bool)
        edit = self.generate_edit(
            encoding, Conditions(target, latent, strength, torch.full_like(target, UNKNOWN_DOMAIN))
        )
        return edit.apply(crops, matte and matte.compute_alpha(crops)), decline_flags
