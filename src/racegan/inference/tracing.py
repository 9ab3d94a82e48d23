"""Tracing of PyTorch modules into ONNX graphs that run fast in ONNX Runtime. It needs the ``onnx`` extra."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

OPSET_VERSION = 20


def trace_module(
    module: nn.Module,
    inputs: Sequence[Tensor],
    dynamic_shapes: Any,
    input_names: Sequence[str],
    output_names: Sequence[str],
    operators: Mapping[Any, Any] | None = None,
) -> torch.onnx.ONNXProgram:
    """Trace ``module`` without optimizing it. ``operators`` maps ATen operators to further custom translations."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            tuple(inputs),
            input_names=input_names,
            output_names=output_names,
            dynamic_shapes=dynamic_shapes,
            opset_version=OPSET_VERSION,
            custom_translation_table={**_create_translations(), **(operators or {})},
            optimize=False,
            verbose=False,
        )
    assert program is not None
    return program


def serialize_program(program: torch.onnx.ONNXProgram) -> Any:
    """Optimize ``program``, and return it as an ONNX ``ModelProto``."""
    program.optimize()
    model_proto = program.model_proto
    graph = model_proto.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *graph.value_info):
        del item.metadata_props[:]  # stack traces, which hold local paths
    return model_proto


def _create_translations() -> dict[Any, Any]:
    """Return translations of the operators whose default ones run several times slower."""
    from onnxscript import opset20 as op

    def emit_lerp(start: Any, end: Any, weight: Any) -> Any:
        return op.Add(start, op.Mul(weight, op.Sub(end, start)))

    def emit_square(value: Any) -> Any:
        return op.Mul(value, value)

    def emit_pixel_unshuffle(maps: Any, factor: int) -> Any:
        _, channel_count, height, width = maps.shape
        plane_shape: Any = [-1, 1, height, width]
        output_shape: Any = [-1, channel_count * factor**2, height // factor, width // factor]
        return op.Reshape(op.SpaceToDepth(op.Reshape(maps, plane_shape), blocksize=factor), output_shape)

    aten = torch.ops.aten
    return {
        aten.lerp.Tensor: emit_lerp,
        aten.square.default: emit_square,
        aten.pixel_unshuffle.default: emit_pixel_unshuffle,
    }
