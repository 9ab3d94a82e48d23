"""The backend that runs stages in ONNX Runtime, which fuses layers, folds constants and has no Python overhead.

Tracing takes minutes, so the graphs are bundled; `tools/export_stages.py` writes them. They hold no weights: each
weight is a graph input, which becomes a constant when a session is created.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, get_type_hints

import torch
from torch import Tensor, nn

from racegan.utils.errors import require_extra
from racegan.utils.stages import EAGER_BACKEND, Backend, flatten_tensors, unflatten_tensors

GRAPH_DIRECTORY = Path(__file__).parents[1] / "assets/graphs"
INPUT_PATH, OUTPUT_PATH = "input", "output"
MAX_SHARED_SESSIONS = 32
MAX_SESSION_THREADS = 4

_session_lock = threading.Lock()


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime without its telemetry, which its official builds otherwise send to Microsoft."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with require_extra("onnx"):
        import onnxruntime
    return onnxruntime


def create_cpu_backend() -> Backend:
    """Return an `OnnxBackend` if the `onnx` extra is installed, and otherwise the eager backend."""
    return OnnxBackend() if find_spec("onnx") and find_spec("onnxruntime") else EAGER_BACKEND


def get_weights(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers of `module` by name, including those that its state dict omits."""
    return dict([*module.named_parameters(), *module.named_buffers()])


class OnnxBackend(Backend):
    """Runs each stage that has a bundled graph, with the weights that its module has at the first call."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[str, int, int], Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return create_cpu_backend, ()  # sessions cannot be pickled, as for a data loader's workers

    def run_stage(self, name: str, method: Any, *inputs: Any) -> Any:
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or name not in _list_graph_names():
            return method(*inputs)
        # PyTorch's threads spin between its operations, and would stall a session that needed every core.
        thread_count = min(max(torch.get_num_threads() // 2, 1), MAX_SESSION_THREADS)
        key = name, thread_count, os.getpid()  # a session's threads do not survive a fork
        if key not in self._sessions:
            with _session_lock:
                self._sessions[key] = _get_shared_session(_StageWeights(name, method.__self__), *key[1:])
        session, input_names, output_names = self._sessions[key]
        tensors = dict(flatten_tensors(inputs, INPUT_PATH))
        outputs = session.run(output_names, {path: tensors[path].numpy() for path in input_names})
        output_tensors = dict(zip(output_names, map(torch.from_numpy, outputs), strict=True))
        return unflatten_tensors(_get_return_type(method.__func__), output_tensors, OUTPUT_PATH)


class _StageWeights:
    """A stage's name and weights, compared by value, so that models that are loaded twice share their sessions."""

    def __init__(self, name: str, module: nn.Module) -> None:
        self.name = name
        self.tensors = get_weights(module)
        digest = hashlib.sha256(name.encode())
        for tensor in self.tensors.values():
            digest.update(tensor.detach().flatten().view(torch.uint8).numpy())
        self._digest = digest.digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _StageWeights) and self._digest == other._digest


@lru_cache(MAX_SHARED_SESSIONS)
def _get_shared_session(weights: _StageWeights, thread_count: int, process_id: int) -> tuple[Any, list[str], list[str]]:
    """Return the stage's session, and the names of its inputs and outputs."""
    onnxruntime = import_onnxruntime()
    import onnx

    model = onnx.load(GRAPH_DIRECTORY / f"{weights.name}.onnx")
    for value in [value for value in model.graph.input if value.name in weights.tensors]:
        model.graph.input.remove(value)
        weight = weights.tensors[value.name].detach().float().numpy()
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, value.name))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 3  # errors only
    options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads would slow PyTorch's
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return session, [value.name for value in model.graph.input], [value.name for value in model.graph.output]


@cache
def _list_graph_names() -> frozenset[str]:
    return frozenset(path.stem for path in GRAPH_DIRECTORY.glob("*.onnx"))


@cache
def _get_return_type(function: Callable[..., Any]) -> Any:
    return get_type_hints(function)["return"]


def _reset_session_lock() -> None:
    global _session_lock
    _session_lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # another thread may hold the lock at the time of the fork
    os.register_at_fork(after_in_child=_reset_session_lock)
