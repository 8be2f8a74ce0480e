"""Operations of our policies that tf2onnx cannot convert, in ONNX's own."""

from typing import Any

import numpy as np
from onnx import TensorProto
from tf2onnx.utils import make_name


def _broadcast_shapes(graph: Any, node: Any, *_: Any) -> None:
    """TensorFlow Probability's modes use it."""
    first, second = (graph.make_node("Cast", [x], {"to": TensorProto.INT64}) for x in node.input)
    zeros = graph.make_node("ConstantOfShape", first.output)
    shape = graph.make_node("Shape", graph.make_node("Expand", zeros.output + second.output).output)
    graph.replace_inputs(node, shape.output)
    node.type = "Cast"
    node.set_attr("to", graph.get_dtype(node.output[0]))


def _lstm_step(graph: Any, node: Any, *_: Any) -> None:
    """The fused kernel, over the one step of an export. Any other use of it stays unconverted."""

    def make(kind: str, *inputs: str, **attributes: Any) -> str:
        return str(graph.make_node(kind, list(inputs), attributes).output[0])

    (x, cell, output, kernel), bias = node.input[1:5], node.input[-1]
    plain = not node.get_attr_value("use_peephole") and node.get_attr_value("cell_clip") < 0
    if not plain or node.inputs[0].get_tensor_value() != 1:
        return
    first_axis = graph.make_const(make_name("axis"), np.array([0], np.int64)).output[0]
    forget_bias = np.array(node.get_attr_value("forget_bias"), np.float32)
    joined = make("Concat", make("Squeeze", x, first_axis), output, axis=1)
    sums = make("Add", make("MatMul", joined, kernel), bias)
    entry, new, forget, leave = graph.make_node("Split", [sums], {"axis": 1}, 4).output
    forget = make("Add", forget, graph.make_const(make_name("bias"), forget_bias).output[0])
    added = make("Mul", make("Sigmoid", entry), make("Tanh", new))
    cell = make("Add", make("Mul", make("Sigmoid", forget), cell), added)
    output = make("Mul", make("Sigmoid", leave), make("Tanh", cell))
    for at, value in ((1, cell), (6, output)):
        graph.replace_all_inputs(node.output[at], make("Unsqueeze", value, first_axis))
    graph.remove_node(node.name)


HANDLERS: dict[str, Any] = {"BroadcastArgs": (_broadcast_shapes, []), "BlockLSTM": (_lstm_step, [])}
