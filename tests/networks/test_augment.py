"""`network.augment`: shifted images in updates, and nowhere else."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from shortcuts import Untraced, train_unsaved
from support import RECURRENT, configure, fitted, result

from rlhydra.config.composition import compose_config
from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError
from rlhydra.networks.augment import Shift

GRID = ("env.id=null", "env._target_=rlhydra.envs.examples.Catch")
SHIFT = "network.augment=shift"


@pytest.mark.parametrize(("shape", "axes"), [((9, 11, 2), (1, 2)), ((2, 9, 11), (2, 3))])
def test_a_shift_is_a_crop_of_the_picture_with_its_edge_repeated(shape, axes):
    image = np.arange(198, dtype=np.uint8).reshape(shape)
    padded = np.pad(image, [(2, 2) if at + 1 in axes else (0, 0) for at in range(3)], "edge")
    crops = set()
    for offsets in np.ndindex(5, 5):
        crop = padded
        for axis, offset in zip(axes, offsets, strict=True):
            crop = crop.take(offset + np.arange(shape[axis - 1]), axis - 1)
        crops.add(crop.tobytes())
    shift = Shift(tf.TensorSpec(shape, tf.uint8), axes, pad=2)
    shifted = shift(tf.constant(np.stack([image] * 400)), tf.random.Generator.from_seed(0)).numpy()
    assert {one.tobytes() for one in shifted} == crops


class Inverting:
    def __init__(self, spec, axes, kind: str = "uint8"):
        self.kind = kind

    def __call__(self, images, generator):
        return tf.cast(255 - images, self.kind)


INVERTING = "network.augment._target_=test_augment.Inverting"


@pytest.mark.parametrize(
    "settings", [fitted("dqn"), (*fitted("ppo"), *RECURRENT)], ids=["dqn", "ppo"]
)
def test_an_update_sees_both_observations_changed(settings):
    def seen(*more):
        trainee, batches = Untraced(*settings, *GRID, *more), []

        def update(batch, step):
            now, _, then = batch.experience
            batches.append(np.array([now.observation, then.observation]))
            return tf.constant(0.0)

        with mock.patch.object(type(trainee.agent), "update", staticmethod(update)):
            trainee.learn(1, steps=10)
        return batches[0]

    np.testing.assert_equal(seen(INVERTING), 255 - seen())


def test_a_shifted_run_resumes_exactly_and_differs_from_a_plain_one():
    settings = (*fitted("dqn"), *GRID, "train.env_steps=300", "train.updates_per_step=0.05")
    train_unsaved(*settings, SHIFT, "train.stop_at=200")
    resumed, whole = (train_unsaved(*settings, SHIFT, f"run_dir={n}") for n in ("run", "whole"))
    plain = train_unsaved(*settings, "network.augment=none", "run_dir=plain")
    assert result(resumed)[0] == result(whole)[0] != result(plain)[0]


def test_drq_is_a_config():
    config = compose_config(["experiment=drq"])
    assert config.network.augment == {"_target_": "rlhydra.networks.augment.Shift"}


def test_what_cannot_work_is_refused():
    with pytest.raises(ConfigError, match="has no image"):
        read_inputs(configure(SHIFT))
    with pytest.raises(ConfigError, match="is none, shift, or"):
        configure("network.augment=crop")
    with pytest.raises(ConfigError, match="must give uint8"):
        Untraced(*fitted("dqn"), *GRID, INVERTING, "network.augment.kind=float32").learn(1)
