"""Resolution of a model source (a function, module, import path, file or hub id) to an adapter."""

import importlib
import os
import runpy
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from racegan.adapters.base import ModelAdapter, PredictFunction
from racegan.adapters.hub_models import get_hub_model_name, is_hub_model, load_hub_model
from racegan.adapters.onnx_models import create_onnx_adapter
from racegan.adapters.preprocessing import OnnxInput
from racegan.adapters.torch_models import Transform, create_module_adapter
from racegan.adapters.transformers_models import create_transformers_adapter
from racegan.utils.devices import CPU
from racegan.utils.errors import RaceGANError
from racegan.utils.storage import PathLike, compute_file_hash

ModelSource = PredictFunction | nn.Module | PathLike


@dataclass(frozen=True)
class ModelLoader:
    """Loads the models of one job with the options that they share.

    Attributes:
        onnx: Input format of ONNX files and plain torch modules.
        device: Device for hub models. A module that the caller passes is not moved.
        transform: Preprocessing of torch modules, which replaces `onnx`.
        prompts: Texts for a zero-shot predictor.
        box_format: Box format of an ONNX detector, or None to infer it.
    """

    onnx: OnnxInput = field(default_factory=OnnxInput)
    device: torch.device = CPU
    transform: Transform | None = None
    prompts: Sequence[str] = ()
    box_format: str | None = None

    def load(self, role: str, source: ModelSource) -> ModelAdapter:
        """Create the adapter of `source` for `role` ("predictor", "detector" or "embedder")."""
        if not isinstance(source, str | os.PathLike):
            return self._wrap_callable(role, getattr(source, "__name__", type(source).__name__), source)
        text = _normalize_source(source)
        name = Path(text).name  # reports are shared, so names contain no directory
        if text.lower().endswith(".onnx"):
            self._reject_prompts(role, name)
            return create_onnx_adapter(role, Path(text), self.onnx, self.box_format)
        if import_path := _parse_import_path(text):
            module_name, attribute_path = import_path
            adapter = self._wrap_callable(role, name, _import_callable(role, module_name, attribute_path))
            if adapter.hash is None and module_name.endswith(".py"):
                adapter.hash = compute_file_hash(Path(module_name))
            return adapter
        if is_hub_model(text):
            return self._load_hub_adapter(role, text)
        raise RaceGANError(
            f"`{role}` must be module:function, file.py:function, FILE.onnx, a timm or Hugging Face id, or the "
            f"directory of such a model, got '{text}'."
        )

    def _load_hub_adapter(self, role: str, source: str) -> ModelAdapter:
        name = get_hub_model_name(source)
        prompts = self.prompts if role == "predictor" else ()
        module = load_hub_model(role, source, prompts).to(self.device)
        if _is_transformers_model(module):
            return create_transformers_adapter(role, name, module, prompts)
        return create_module_adapter(role, name, module, OnnxInput(), None)

    def _wrap_callable(self, role: str, name: str, source: Any) -> ModelAdapter:
        if not callable(source):
            raise RaceGANError(f"`{role}` must be a function, a torch module or a name, got {name}.")
        if _is_transformers_model(source) and role != "embedder" and self.transform is None:
            return create_transformers_adapter(role, name, source, self.prompts)
        self._reject_prompts(role, name)
        if isinstance(source, nn.Module):
            return create_module_adapter(role, name, source, self.onnx, self.transform)
        return ModelAdapter(role, name, source)

    def _reject_prompts(self, role: str, name: str) -> None:
        if self.prompts and role != "embedder":
            raise RaceGANError(f"`prompts` require a CLIP-like Hugging Face model, got {name}.")


def load_torch_module(source: nn.Module | PathLike, role: str = "identity_model") -> nn.Module:
    """Load a face recognizer as a differentiable module. The caller does the preprocessing.

    Args:
        source: A module; ``module:name`` or ``file.py:name`` of a module; or a timm id or directory. A timm model
            loses its classifier, unless that is an embedding layer (see `hub_models.EMBEDDING_SIZES`).
        role: Name of the caller's parameter, for error messages.

    Returns:
        The module. Its mode, its device and the `requires_grad` of its weights are unchanged.

    Raises:
        RaceGANError: If `source` cannot be loaded or is not a torch module.
    """
    module: Any = source
    if isinstance(source, str | os.PathLike):
        text = _normalize_source(source)
        if import_path := _parse_import_path(text):
            module = _import_callable(role, *import_path)
        elif is_hub_model(text):
            module = load_hub_model("embedder", text)
    if not isinstance(module, nn.Module):
        raise RaceGANError(
            f"`{role}` must be differentiable: a torch module, file.py:name of a module instance, or a timm id or "
            f"directory. Got '{getattr(source, '__name__', source)}'."
        )
    return module


def _normalize_source(source: PathLike) -> str:
    return os.fspath(source).removeprefix("hf-hub:").removeprefix("hf_hub:")


def _is_transformers_model(source: Any) -> bool:
    return isinstance(source, nn.Module) and hasattr(source, "name_or_path")


def _parse_import_path(text: str) -> tuple[str, str] | None:
    """Split ``module:attribute`` or ``file.py:attribute``. Return None for any other form."""
    module_name, _, attribute_path = text.rpartition(":")
    if module_name and attribute_path.replace(".", "").isidentifier():
        return module_name, attribute_path
    return None


def _import_callable(role: str, module_name: str, attribute_path: str) -> Any:
    is_file = module_name.endswith(".py")
    # As the interpreter does, resolve imports beside a script, or else in the working directory.
    sys.path.insert(0, str(Path(module_name).resolve().parent if is_file else Path.cwd()))
    prefix = f"The {role.replace('_', ' ')} {module_name}:{attribute_path} cannot be imported"
    try:
        namespace = runpy.run_path(module_name) if is_file else vars(importlib.import_module(module_name))
    except Exception as error:
        raise RaceGANError(f"{prefix}: {type(error).__name__}: {error}") from error
    global_name, *attribute_names = attribute_path.split(".")
    value = namespace.get(global_name)
    for attribute_name in attribute_names:
        value = getattr(value, attribute_name, None)
    if not callable(value):
        raise RaceGANError(f"{prefix}: {module_name} has no function '{attribute_path}'.")
    return value
