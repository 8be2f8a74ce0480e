"""The rewritten update graph."""

import numpy as np
import pytest
import tensorflow as tf

from rlhydra.backend.products import ONEDNN_PRODUCT, WithFastProducts


def rewritten(function):
    traced = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([None, 5]))
    fast = WithFastProducts(traced)
    return fast, [node.op for function in fast.functions for node in function.node_def]


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_products_in_branches_and_nested_calls_are_replaced_and_agree_with_numpy(rows):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(rows, 5)), rng.normal(size=(3, 5))
    weights, total = tf.Variable(w, dtype=tf.float32), tf.Variable(tf.ones((5, 5)))

    def update(x):
        gram = tf.function(lambda x: tf.matmul(x, x, transpose_a=True))
        total.assign_add(gram(x))
        y = tf.cond(total[0, 0] > 0, lambda: tf.matmul(x, weights, transpose_b=True), lambda: x)
        return y, y @ weights

    fast, operations = rewritten(update)
    assert (operations.count(ONEDNN_PRODUCT), operations.count("MatMul")) == (2, 1)
    found = [*fast(tf.constant(x, tf.float32)), total]
    for ours, expected in zip(found, [x @ w.T, x @ w.T @ w, 1 + x.T @ x], strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_an_update_that_uses_xla_is_left_alone():
    fast, operations = rewritten(
        tf.function(lambda x: tf.matmul(x, x, transpose_b=True), jit_compile=True).__call__
    )
    assert ONEDNN_PRODUCT not in operations
    assert fast(tf.ones((1, 5)))[0].numpy().tolist() == [[5]]
