"""Migration of the weights and options of older file formats to the current networks."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

# Settings of the `fast` generator that format 3 added, with the values that disable them.
ADDED_SETTINGS = {
    "scalp_logit": 0.0,
    "white_beard_logit": 0.0,
    "shadow_adaptation": 0.0,
    "checkerboard_filter": 0.0,
    "feature_scale": 1.0,
    "doubt_gain": 0.0,
}


def migrate_options(preset: str, options: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the generator options for a model file of format `version`."""
    if preset != "fast" or version > 2:
        return options
    if version == 1:
        # Format 1 stored no settings. Its shading was trained without shadow lifting, and is too strong with it.
        options = {"shadow_lift": 0.0}
    return ADDED_SETTINGS | options


def migrate_state_dict(tensors: Mapping[str, Tensor], version: int) -> dict[str, Tensor]:
    """Return the tensors of a model or checkpoint of format `version` under their current keys."""
    if version > 1:
        return dict(tensors)
    state_dict = {}
    for key, value in tensors.items():
        # The package now bundles a mesh network with the same shape basis, and a parser that replaces the segmenter.
        if re.search(r"\.(mesh|segmenter)\.", key):
            continue
        new_key = re.sub(r"\breader\b", "classifier", key).replace(".doubt", ".margin")
        state_dict[new_key] = value[:, 4:6] if key.endswith("atlas.regions") else value
    return state_dict
