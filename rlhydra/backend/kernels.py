"""Chooses the kernels and the precision of a graph's matrix products and convolutions.

oneDNN is off, since TensorFlow would turn it on by CPU type, and loses on small operations what it
gains on large ones. Its kernels are put in where they win: for convolutions, and for products with
a transposed operand, which TensorFlow's own kernel first copies number by number.
`benchmarks/optimisations.py` measures each choice.
"""

import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.eager import context
from tensorflow.python.framework.kernels import get_registered_kernels_for_op

from rlhydra.backend.startup import onednn_is_on
from rlhydra.system.machine import has_bfloat16

ONEDNN_PRODUCT = "_MklMatMul"
# For each operation: oneDNN's, and which of its inputs are numbers.
_PRODUCTS = {
    "MatMul": (ONEDNN_PRODUCT, (0, 1)),
    "Conv2D": ("_MklNativeConv2D", (0, 1)),
    "Conv2DBackpropInput": ("_MklNativeConv2DBackpropInput", (1, 2)),
    "Conv2DBackpropFilter": ("_MklNativeConv2DBackpropFilter", (0, 2)),
}
_NARROWEST_IN_BFLOAT16 = 32  # so that values, logits and raw observations keep all their digits
_MIN_TO_TRANSPOSE = 20_000  # numbers; oneDNN takes a while to start
_FLOAT32, _BFLOAT16 = tf.float32.as_datatype_enum, tf.bfloat16.as_datatype_enum


def kernels_in_use() -> str:
    if tf.config.get_visible_devices("GPU"):
        return "GPU"
    if onednn_is_on():  # the caller's program had imported TensorFlow already
        return "oneDNN throughout"
    return "Eigen and oneDNN" if _onednn_serves() else "Eigen"


def _onednn_serves() -> bool:
    built_in = get_registered_kernels_for_op(ONEDNN_PRODUCT).kernel  # not in every build
    return bool(built_in) and not tf.config.get_visible_devices("GPU")


class RewrittenFunction:
    """A rewritten copy of a traced function, which gradients, exports and other calls never see."""

    def __init__(self, traced: Any, bfloat16: bool = False) -> None:
        graph = traced.graph.as_graph_def(add_shapes=True)
        self.functions = [FunctionDef(), *graph.library.function]
        self.functions[0].CopyFrom(traced.function_def)
        shapes = {node.name: node.attr["_output_shapes"] for node in graph.node}
        for node in self.functions[0].node_def:
            node.attr["_output_shapes"].list.CopyFrom(shapes[node.name].list)
        names = {f.signature.name: f"{f.signature.name}_{id(self)}" for f in self.functions}
        onednn = _onednn_serves() and not any(map(_is_for_xla, self.functions))
        native = _is_for_xla(self.functions[0]) or bool(tf.config.get_visible_devices("GPU"))
        for function in self.functions:
            function.signature.name = names[function.signature.name]
            for node, sizes in list(_products(function)):
                kernel = _PRODUCTS[node.op][0] if onednn and _onednn_takes(node, sizes) else None
                if bfloat16 and _is_wide(node, sizes):
                    node = _to_bfloat16(node, function, native or bool(kernel and has_bfloat16()))
                if kernel and _onednn_wins(node):
                    node.op, node.attr["_kernel"].s = kernel, b"MklNameChangeOp"
            for node in function.node_def:
                _rename_callees(node, names)
                if onednn and _transposes_images(node):
                    node.op, node.attr["_kernel"].s = "_MklTranspose", b"MklNameChangeOp"
            context.context().add_function_def(function)
            weakref.finalize(self, context.remove_function, function.signature.name).atexit = False

    @property
    def name(self) -> str:
        return str(self.functions[0].signature.name)


def _is_for_xla(function: FunctionDef) -> bool:
    return "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b


def _products(function: FunctionDef) -> Iterator[tuple[NodeDef, list[list[int]]]]:
    """With the shapes of the two operands and of the result; -1 or [] where unknown."""
    shapes = {}
    for index, argument in enumerate(function.signature.input_arg):
        shapes[argument.name] = function.arg_attr[index].attr["_output_shapes"].list.shape
    for node in function.node_def:
        if "_output_shapes" in node.attr:
            shapes[node.name] = node.attr["_output_shapes"].list.shape

    def sizes(tensor: str) -> list[int]:
        name, *place = tensor.split(":")
        known = shapes.get(name, ())
        at = int(place[-1]) if place else 0
        return [axis.size for axis in known[at].dim] if at < len(known) else []

    for node in function.node_def:
        if node.op in _PRODUCTS and node.attr["T"].type == _FLOAT32:
            operands = [node.input[at] for at in _PRODUCTS[node.op][1]]
            yield node, [sizes(tensor) for tensor in (*operands, node.name)]


def _is_wide(node: NodeDef, sizes: Sequence[Sequence[int]]) -> bool:
    known = [size for shape in sizes for size in shape if size >= 0]
    return node.op != "MatMul" or min(known, default=0) >= _NARROWEST_IN_BFLOAT16


def _onednn_takes(node: NodeDef, sizes: Sequence[Sequence[int]]) -> bool:
    """Of convolutions, the plain ones: without groups, dilation or padding of their own."""
    if node.op == "MatMul":
        return True
    first, second, result = sizes
    image, kernel = {"Conv2D": (first, second), "Conv2DBackpropInput": (result, first)}.get(
        node.op, (first, result)
    )
    return (
        len(image) == len(kernel) == 4
        and image[3] == kernel[2]
        and node.attr["padding"].s != b"EXPLICIT"
        and node.attr["data_format"].s == b"NHWC"
        and set(node.attr["dilations"].list.i) == {1}
    )


def _onednn_wins(node: NodeDef) -> bool:
    flags = ("transpose_a", "transpose_b")
    transposed = any(flag in node.attr and node.attr[flag].b for flag in flags)
    return transposed or node.op != "MatMul" or node.attr["T"].type == _BFLOAT16


def _transposes_images(node: NodeDef) -> bool:
    if (
        node.op != "Transpose"
        or node.attr["T"].type != _FLOAT32
        or "_output_shapes" not in node.attr
    ):
        return False
    sizes = [axis.size for axis in node.attr["_output_shapes"].list.shape[0].dim]
    return len(sizes) > 3 and abs(math.prod(sizes)) >= _MIN_TO_TRANSPOSE


def _to_bfloat16(node: NodeDef, function: FunctionDef, native: bool) -> NodeDef:
    """Rounds the operands and the result, and returns the new product. `node` widens that result.

    Unless `native`, the product itself stays in float32: TensorFlow's own would truncate it.
    """

    def cast(tensor: str, name: str, target: int, made: NodeDef | None = None) -> str:
        made = made or function.node_def.add()
        made.CopyFrom(NodeDef(name=name, op="Cast", input=[tensor], device=product.device))
        made.attr["SrcT"].type = _FLOAT32 if target == _BFLOAT16 else _BFLOAT16
        made.attr["DstT"].type = target
        return f"{name}:y:0"

    product = function.node_def.add()
    product.CopyFrom(node)
    product.name, product.attr["T"].type = f"{node.name}/rounded", _BFLOAT16 if native else _FLOAT32
    for at in _PRODUCTS[node.op][1]:
        operand = cast(node.input[at], name := f"{product.name}/{at}", _BFLOAT16)
        product.input[at] = operand if native else cast(operand, f"{name}/wide", _FLOAT32)
    output = "product:0" if node.op == "MatMul" else "output:0"
    old, result = f"{node.name}:{output}", f"{product.name}:{output}"
    result = result if native else cast(result, f"{product.name}/result", _BFLOAT16)
    new = cast(result, node.name, _FLOAT32, made=node)
    for other in function.node_def:
        other.input[:] = [new if tensor == old else tensor for tensor in other.input]
    function.ret.update({key: new for key, tensor in function.ret.items() if tensor == old})
    return product


def _rename_callees(node: NodeDef, names: dict[str, str]) -> None:
    node.op = names.get(node.op, node.op)
    for value in node.attr.values():
        for callee in [value.func] if value.HasField("func") else value.list.func:
            callee.name = names.get(callee.name, callee.name)
