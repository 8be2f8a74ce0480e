"""`network.augment`: random changes to the images of an update."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from hydra.utils import get_object
from tf_agents.trajectories import Transition

from rlhydra.config.schema import Network
from rlhydra.config.secret_references import revealed
from rlhydra.config.types import PositiveInt
from rlhydra.errors import ConfigError
from rlhydra.networks.encoders import image_axes_of


class Shift:
    """Moves each image by up to `pad` pixels each way, and repeats its edge (Yarats et al. 2022).

    Like any augmentation, it is built for each image of the observation, with that one's spec and
    the `axes` of its height and width in a batch. It is called with [N, ...] bytes and a generator.
    """

    def __init__(self, spec: tf.TensorSpec, axes: tuple[int, int], pad: PositiveInt = 4) -> None:
        self._axes, self._pad = axes, pad

    def __call__(self, images: tf.Tensor, generator: tf.random.Generator) -> tf.Tensor:
        shape = [2, tf.shape(images)[0], 1]
        offsets = generator.uniform(shape, -self._pad, self._pad + 1, tf.int32)
        for axis, offset in zip(self._axes, tf.unstack(offsets, 2), strict=True):
            places = tf.clip_by_value(
                tf.range(images.shape[axis]) + offset, 0, images.shape[axis] - 1
            )
            images = tf.ensure_shape(
                tf.gather(images, places, axis=axis, batch_dims=1), images.shape
            )
        return images


def augmenting(
    train: Callable[..., Any], settings: Network, spec: Any, generator: tf.random.Generator
) -> Callable[..., Any]:
    """`train`, whose first argument is a `Transition`. Its two observations are changed apart."""
    if not settings.augment:
        return train
    arguments, specs = dict(revealed(settings.augment)), tf.nest.flatten(spec)
    kind = get_object(target := arguments.pop("_target_"))
    changes = {
        at: kind(own, (axes[0] + 1, axes[1] + 1), **arguments)
        for at, own in enumerate(specs)
        if (axes := image_axes_of(own, settings.image_layout))
    }

    def changed(time_step: Any) -> Any:
        leaves = tf.nest.flatten(time_step.observation)
        for at, change in changes.items():
            images = tf.reshape(leaves[at], [-1, *specs[at].shape])
            after = change(images, generator)
            if after.dtype != tf.uint8 or not after.shape.is_compatible_with(images.shape):
                raise ConfigError(
                    f"network.augment: {target} must give uint8 of {images.shape}, as it is "
                    f"given, and not {after.dtype.name} of {after.shape}"
                )
            leaves[at] = tf.reshape(after, tf.shape(leaves[at]))
        return time_step._replace(observation=tf.nest.pack_sequence_as(spec, leaves))

    def augmented(experience: Transition, *more: Any) -> Any:
        now, chosen, then = experience
        return train(Transition(changed(now), chosen, changed(then)), *more)

    return augmented
