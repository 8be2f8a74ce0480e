"""Collecting in NumPy, and how a block travels."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import stats
from shortcuts import composed
from support import RECURRENT, fitted, segment_of

from rlhydra.backend.direct_call import DirectCall
from rlhydra.backend.numpy_call import NumpyCall, UnsupportedError
from rlhydra.building.agent import acting_variables, build_agent
from rlhydra.envs.probe import probe
from rlhydra.envs.specs import as_time_step
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.workers.agent_actor import AgentActor
from rlhydra.workers.messages import Block, packed, unpack

SEED = tf.TensorSpec([2], tf.int32)
ROWS = 4000


def acting(name, *overrides):
    config = composed(*fitted(name), *overrides)
    agent = build_agent(config, spaces := probe(config))
    return agent, spaces, AgentActor(agent, spaces, config.agent.traits.on_policy, numpy=True)


@pytest.mark.parametrize(
    "settings",
    [
        ("sac",),
        ("sac", "network=residual"),
        ("crossq",),
        ("td3",),
        ("ppo",),
        ("ppo", "env.id=toy_envs:DriftByChoice-v0", "network.layer_norm=true"),
        ("ppo", "env.id=FrozenLake-v1"),
        ("dqn", "agent.epsilon_start=0.5"),
    ],
    ids=" ".join,
)
def test_numpy_draws_from_the_policys_own_distribution_under_the_newest_weights(settings):
    agent, spaces, actor = acting(*settings)
    call, rng = actor.call_for(ROWS, None), np.random.default_rng(0)
    assert isinstance(call, NumpyCall)
    first = np.zeros(ROWS, bool)
    leaves = [np.full((ROWS, *x.shape), 1.3).astype(x.dtype) for x in spaces.leaves]
    call([first, *leaves, rng])
    actor.load(
        [
            np.asarray(v + rng.normal(0, 0.3, v.shape) if v.trainable else v, v.dtype.name)
            for v in acting_variables(agent)
        ]
    )
    action, *log_prob = call([first, *leaves, rng])
    time_step = as_time_step(spaces.nest(list(map(tf.constant, leaves))), tf.constant(first))
    policy = agent.collect_policy.distribution(time_step).action
    theirs = policy.sample(seed=(1, 2)).numpy()
    assert (action.dtype, action.shape) == (theirs.dtype, theirs.shape)
    for pair in zip(action.reshape(ROWS, -1).T, theirs.reshape(ROWS, -1).T, strict=True):
        assert stats.ks_2samp(*pair).pvalue > 1e-3
    assert len(log_prob) == (settings[0] == "ppo")
    for ours in log_prob:
        np.testing.assert_allclose(ours, policy.log_prob(action), atol=1e-5)


@pytest.mark.parametrize("settings", [RECURRENT, ("network.activation=gelu",)], ids=str)
def test_other_policies_collect_in_tensorflow(settings):
    assert isinstance(acting("sac", *settings)[2].call_for(2, None), DirectCall)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, seed: [x + tf.random.normal([3])],
        lambda x, seed: [sum(tf.random.stateless_normal([3], seed) for _ in "ab")],
        lambda x, seed: [x + tf.cast(seed[0], tf.float32)],
        lambda x, seed: [x + tf.random.stateless_uniform([3], seed)],
        lambda x, seed: [tf.debugging.check_numerics(x, "")],
    ],
    ids=["stateful draw", "shared seed", "seed as a number", "unknown draw", "check"],
)
def test_what_numpy_would_do_differently_is_refused(function):
    with pytest.raises(UnsupportedError):
        NumpyCall(function, [tf.TensorSpec([3]), SEED])


def test_numpy_neither_obeys_nor_changes_an_environments_handling_of_errors():
    call = NumpyCall(lambda x, seed: [tf.math.log(x)], [tf.TensorSpec([1]), SEED])
    with np.errstate(all="raise"):
        assert call([np.zeros(1, np.float32), None])[0].tolist() == [-np.inf]
        assert np.geterr()["divide"] == "raise"


@pytest.mark.parametrize(("stack_axis", "frames"), [(1, 14), (3, 4 * 11)])
def test_a_block_carries_each_frame_once_and_arrives_whole(stack_axis, frames):
    film = np.random.default_rng(0).integers(256, size=(14, 40, 40), dtype=np.uint8)
    stacks = np.stack([film[at : at + 11] for at in range(4)], stack_axis)
    vectors, flags = np.arange(22.0).reshape(11, 2), np.zeros(10, bool)
    now, then = [stacks[:-1], vectors[:-1]], [stacks[1:], vectors[1:]]
    block = Block([segment_of(now, flags, flags, then, flags, flags, flags)], [], 0, 1.0)
    message = to_bytes(packed(block))
    assert frames * 1600 < len(message) < (frames + 2) * 1600
    unpack(arrived := from_bytes(message, Block))
    assert to_bytes(arrived) == to_bytes(block)
