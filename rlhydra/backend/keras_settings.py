"""Seeds and saves any Keras layer. This leans on the internals of Keras 2.15."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import tensorflow as tf
from keras.src import backend
from keras.src.saving.legacy.saved_model.utils import keras_option_scope

from rlhydra.seeding import draw_seed


@contextmanager
def seeded_initializers(rng: np.random.Generator) -> Iterator[None]:
    """An initialiser without a seed asks this generator of Keras' for one, if it is set."""
    before = getattr(backend._SEED_GENERATOR, "generator", None)
    backend._SEED_GENERATOR.generator = random.Random(draw_seed(rng))
    try:
        yield
    finally:
        backend._SEED_GENERATOR.generator = before


def seed_random_layers(root: tf.Module, rng: np.random.Generator) -> list[tf.random.Generator]:
    """Gives dropout and its like a generator each, which the caller must checkpoint.

    Left alone they keep their state inside an operation, where it cannot be saved.
    """
    generators = []
    for layer in root.submodules:
        if isinstance(source := getattr(layer, "_random_generator", None), backend.RandomGenerator):
            generators.append(tf.random.Generator.from_seed(draw_seed(rng)))
            # Past TensorFlow's tracking, so that it is no part of a saved policy.
            vars(source).update(_rng_type="stateful", _generator=generators[-1], _built=True)
    return generators


def without_layer_traces() -> AbstractContextManager[None]:
    """A SavedModel would hold every layer's training graph too, with its random generator."""
    return keras_option_scope(save_traces=False)
