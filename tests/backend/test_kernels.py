"""The rewritten graph: its kernels, its precision, and convolutions in chunks."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from rlhydra.backend import kernels
from rlhydra.backend.direct_call import DirectCall
from rlhydra.backend.kernels import ONEDNN_PRODUCT
from rlhydra.backend.tracing import in_chunks, splitting_batches


def rewritten(function, *shape, **options):
    call = DirectCall(function, [tf.TensorSpec(shape)], **options)
    operations = [node.op for function in call.rewritten.functions for node in function.node_def]
    return lambda x: call([np.asarray(x, np.float32)]), operations


def rounded(values):
    return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float64)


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

    fast, operations = rewritten(update, None, 5)
    assert (operations.count(ONEDNN_PRODUCT), operations.count("MatMul")) == (2, 1)
    found = [*fast(x), total]
    for ours, expected in zip(found, [x @ w.T, x @ w.T @ w, 1 + x.T @ x], strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_an_update_that_uses_xla_is_left_alone():
    gram = tf.function(lambda x: tf.matmul(x, x, transpose_b=True), jit_compile=True)
    fast, operations = rewritten(gram.__call__, None, 5)
    assert ONEDNN_PRODUCT not in operations
    assert fast(np.ones((1, 5)))[0].tolist() == [[5]]


def convolved(kernel, options):
    def with_gradients(images):
        def convolve(some):
            return tf.nn.conv2d(tf.transpose(some, [0, 2, 3, 1]), kernel, **options)

        with tf.GradientTape() as tape:
            tape.watch([images, kernel])
            features = in_chunks(convolve, images)
            loss = tf.reduce_sum(tf.sin(features))
        return [features, *tape.gradient(loss, [images, kernel])]

    return with_gradients


@pytest.mark.parametrize(
    ("rows", "declared", "options", "replaced"),
    [
        (40, 40, {"strides": 2, "padding": "SAME"}, 2),
        (3, None, {"strides": 3, "padding": "VALID"}, 8),  # most of its chunks are empty
        (2, 2, {"strides": 1, "padding": [[0, 0], [1, 2], [0, 1], [0, 0]]}, 0),
    ],
)
def test_convolutions_and_their_gradients_agree_with_the_stock_kernels(
    rows, declared, options, replaced
):
    rng = np.random.default_rng(0)
    images = rng.normal(size=(rows, 4, 20, 18)).astype(np.float32)
    function = convolved(tf.constant(rng.normal(0, 0.1, (4, 3, 4, 8)), tf.float32), options)
    with splitting_batches():
        fast, operations = rewritten(function, declared, 4, 20, 18)
    assert operations.count("_MklNativeConv2DBackpropFilter") == replaced
    assert ("_MklTranspose" in operations) == (rows == 40)
    for ours, stock in zip(fast(images), function(tf.constant(images)), strict=True):
        np.testing.assert_allclose(ours, stock, atol=2e-3)


@pytest.mark.parametrize("how", ["this CPU", "a CPU without the instructions", "xla"])
def test_bfloat16_rounds_wide_products_once_and_leaves_narrow_ones(how, monkeypatch):
    if "without" in how:
        monkeypatch.setattr(kernels, "has_bfloat16", lambda: False)
    rng = np.random.default_rng(0)
    x, wide, narrow = (
        rng.normal(size=shape).astype(np.float32) for shape in [(32, 64), (64, 32), (64, 1)]
    )
    fast, _ = rewritten(lambda x: [x @ wide, x @ narrow], 32, 64, bfloat16=True, xla=how == "xla")
    of_wide, of_narrow = fast(x)
    assert of_wide.dtype == np.float32
    assert np.abs(of_wide - x @ wide).max() > 0.01
    # Summed in bfloat16, the error would be several times as large.
    np.testing.assert_allclose(of_wide, rounded(x) @ rounded(wide), rtol=2**-8, atol=1e-4)
    np.testing.assert_allclose(of_narrow, x @ narrow, atol=1e-4)


@pytest.mark.parametrize("instructions", [kernels.has_bfloat16(), False])
def test_convolutions_in_bfloat16_are_close(instructions, monkeypatch):
    monkeypatch.setattr(kernels, "has_bfloat16", lambda: instructions)
    rng = np.random.default_rng(0)
    images = rng.normal(size=(2, 4, 9, 9)).astype(np.float32)
    kernel = tf.constant(rng.normal(0, 0.1, (3, 3, 4, 8)), tf.float32)
    function = convolved(kernel, {"strides": 2, "padding": "VALID"})
    fast, _ = rewritten(function, *images.shape, bfloat16=True)
    for ours, exact in zip(fast(images), function(tf.constant(images)), strict=True):
        assert 0 < np.abs(ours - exact).max() < 0.03 * np.abs(exact).max()
