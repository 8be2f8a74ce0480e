"""Runs a traced update with oneDNN's kernel for the matrix products of its gradients.

Those have a transposed operand, which TensorFlow's own kernel first copies number by number.
Turning oneDNN on for every operation loses elsewhere what it gains here.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import kernels

ONEDNN_PRODUCT = "_MklMatMul"


class WithFastProducts:
    """A rewritten copy is run, so gradients, exports and the agent's own calls never see it."""

    def __init__(self, traced: Any) -> None:
        self._traced = traced
        self.functions = [FunctionDef(), *traced.graph.as_graph_def().library.function]
        self.functions[0].CopyFrom(traced.function_def)
        names = {f.signature.name: f"{f.signature.name}_{id(self)}" for f in self.functions}
        rewrite = _kernel_serves(self.functions)
        for function in self.functions:
            function.signature.name = names[function.signature.name]
            for node in function.node_def:
                _rename_callees(node, names)
                if rewrite and _is_transposed_product(node):
                    node.op, node.attr["_kernel"].s = ONEDNN_PRODUCT, b"MklNameChangeOp"
            context.context().add_function_def(function)
            weakref.finalize(self, context.remove_function, function.signature.name).atexit = False

    def __call__(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        options = context.context().function_call_options.as_attrs()
        return execute.execute(
            self.functions[0].signature.name,
            len(self._traced.outputs),
            [*inputs, *self._traced.captured_inputs],
            tuple(part for option in options.items() for part in option),
            context.context(),
        )


def _kernel_serves(functions: Sequence[FunctionDef]) -> bool:
    return (
        bool(kernels.get_registered_kernels_for_op(ONEDNN_PRODUCT).kernel)  # a site's own build
        and not tf.config.get_visible_devices("GPU")
        and not any("_XlaMustCompile" in f.attr and f.attr["_XlaMustCompile"].b for f in functions)
    )


def _is_transposed_product(node: NodeDef) -> bool:
    return (
        node.op == "MatMul"
        and node.attr["T"].type == tf.float32.as_datatype_enum
        and any(flag in node.attr and node.attr[flag].b for flag in ("transpose_a", "transpose_b"))
    )


def _rename_callees(node: NodeDef, names: dict[str, str]) -> None:
    node.op = names.get(node.op, node.op)
    for value in node.attr.values():
        for callee in [value.func] if value.HasField("func") else value.list.func:
            callee.name = names.get(callee.name, callee.name)
