"""Write the ONNX graphs that `racegan.utils.onnx_runtime` runs. Run it after any change to a stage's code.

    python tools/export_stages.py [STAGE ...]

It translates a crop and a full image, records each stage's inputs, and traces the stages. That takes a few minutes.
"""

import argparse
from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir
import torch
from onnxscript import opset20 as op
from torch import Tensor, nn
from torch.export import Dim
from torch.utils._pytree import tree_map_only

import racegan
from racegan.imaging.files import read_image
from racegan.inference.demo import list_average_faces
from racegan.inference.tracing import serialize_program, trace_module
from racegan.utils.onnx_runtime import GRAPH_DIRECTORY, INPUT_PATH, OUTPUT_PATH, get_weights
from racegan.utils.stages import Backend, flatten_tensors

DYNAMIC_SIZE_AXES = {"body_parser": (2, 3)}  # height and width; every stage has a dynamic batch size
QUANTIZED_STAGES = ("body_parser",)
MAX_QUANTIZED_WEIGHT = 63  # 7 bits, since AVX2 sums pairs of products in 16 bits, which 8 would overflow


class RecordingBackend(Backend):
    """Runs stages eagerly, and keeps each one's method and first inputs."""

    def __init__(self) -> None:
        self.calls: dict[str, tuple[Any, tuple]] = {}

    def run_stage(self, name: str, method: Callable, *inputs: Any) -> Any:
        self.calls.setdefault(name, (method, inputs))
        return method(*inputs)


class StageModule(nn.Module):
    """A stage with flat inputs and outputs."""

    def __init__(self, method: Any, inputs: tuple) -> None:
        super().__init__()
        self.owner = method.__self__
        self.function = method.__func__
        self.inputs = inputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        remaining = iter(tensors)
        outputs = self.function(self.owner, *tree_map_only(Tensor, lambda _: next(remaining), self.inputs))
        return tuple(tensor for _, tensor in flatten_tensors(outputs, OUTPUT_PATH))


def record_stages() -> dict[str, tuple[Any, tuple]]:
    """Return the method and example inputs of each stage that the default settings run on small faces."""
    backend = RecordingBackend()
    translator = racegan.load(device="cpu")
    translator.generator.backend = backend
    portrait = read_image(list_average_faces()[0])
    translator.translate(portrait, translator.domains[0])
    translator.translate(portrait.resize((256, 256)), translator.domains[0], aligned=True, force=True)
    return backend.calls


def emit_quantized_linear(features: Any, weight: Any, bias: Any = None) -> Any:
    """Compute the linear layers on feature maps in 8-bit integers, with one weight scale per output channel."""
    if len(features.shape) < 4:
        return op.Add(op.MatMul(features, op.Transpose(weight)), bias)
    weight = op.Transpose(weight)
    max_weight = op.ReduceMax(op.Abs(weight), [0], keepdims=False)
    weight_scale = op.Div(max_weight, float(MAX_QUANTIZED_WEIGHT))
    integer_weight = op.Cast(op.Round(op.Div(weight, weight_scale)), to=onnx.TensorProto.INT8)
    weight_zero = op.Cast(op.Sub(max_weight, max_weight), to=onnx.TensorProto.INT8)
    integer_features, scale, zero = op.DynamicQuantizeLinear(features)
    product = op.MatMulInteger(integer_features, integer_weight, zero, weight_zero)
    return op.Add(op.Mul(op.Cast(product, to=onnx.TensorProto.FLOAT), op.Mul(scale, weight_scale)), bias)


def export_stage(name: str, method: Any, inputs: tuple) -> onnx.ModelProto:
    """Trace a stage, and turn its weights into inputs of any shape, so that it serves any number of domains."""
    method.__self__.float()
    inputs = tree_map_only(Tensor, lambda tensor: torch.cat([tensor[:1]] * 2), inputs)  # a size of 1 would be fixed
    input_names, tensors = zip(*flatten_tensors(inputs, INPUT_PATH), strict=True)
    output_names = [path for path, _ in flatten_tensors(method(*inputs), OUTPUT_PATH)]
    axes = dict.fromkeys((0, *DYNAMIC_SIZE_AXES.get(name, ())), Dim.AUTO)
    operators = {torch.ops.aten.linear.default: emit_quantized_linear} if name in QUANTIZED_STAGES else {}
    module = StageModule(method, inputs).eval()
    program = trace_module(module, tensors, ((axes,) * len(tensors),), input_names, output_names, operators)

    graph = program.model.graph
    for key in sorted(graph.initializers.keys() & get_weights(module)):
        weight = graph.initializers.pop(key)
        weight.name, weight.const_value = key.removeprefix("owner."), None
        graph.inputs.append(weight)
        weight.shape = onnx_ir.Shape([None] * len(weight.shape))
    for node in graph:
        if node.op_type == "Reshape" and len(node.outputs[0].shape or ()) < 4:
            node.outputs[0].shape = None  # the optimizer would write the traced number of domains into the graph
    model = serialize_program(program)
    del model.graph.value_info[:]
    used_names = {name for node in model.graph.node for name in node.input}
    for value in [value for value in model.graph.input if value.name not in used_names]:
        model.graph.input.remove(value)
    for value in (*model.graph.input, *model.graph.output):
        dimensions = value.type.tensor_type.shape.dim
        if len(dimensions) == 2:  # a vector per face, which may have one entry per domain
            dimensions[1].Clear()
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help="default: all")
    args = parser.parse_args()
    GRAPH_DIRECTORY.mkdir(exist_ok=True)
    for name, (method, inputs) in record_stages().items():
        if name in args.stages or not args.stages:
            model = export_stage(name, method, inputs)
            onnx.save(model, GRAPH_DIRECTORY / f"{name}.onnx")
            print(f"{name}: {len(model.graph.node)} nodes", flush=True)


if __name__ == "__main__":
    main()
