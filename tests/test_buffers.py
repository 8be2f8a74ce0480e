from contextlib import closing

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from support import configure, make_worker, random_segments

from rlhydra.buffers.base import BufferContext
from rlhydra.buffers.transitions import Transitions
from rlhydra.engine.building import build_buffer
from rlhydra.envs.episodes import Segment
from rlhydra.envs.probe import probe
from rlhydra.envs.spaces import Continuous, Leaf, Spaces
from rlhydra.errors import ConfigError

COUNTER = ["env.id=toy_envs:Counter-v0", "agent.gamma=0.5", "train.num_envs=1"]


@pytest.fixture(params=["uniform", "reverb"])
def make_buffer(request):
    made = []

    def make(*overrides):
        config = configure(*COUNTER, f"buffer={request.param}", *overrides)
        made.append(build_buffer(config, probe(config)))
        return made[-1]

    yield make
    for buffer in made:
        buffer.close()


def as_tuples(batch):
    """(episode, step, reward, discount, next episode, next step) for each transition."""
    now, _, then = batch
    columns = [now.observation, then.reward[:, None], then.discount[:, None], then.observation]
    return [tuple(row) for row in np.hstack(columns).tolist()]


def contents(buffer):
    plan = buffer.plan(40, np.random.default_rng(0))
    return {row for entry in plan for row in as_tuples(buffer.batch(tf.constant(entry)))}


@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_bootstraps_and_a_termination_does_not(make_buffer, terminates):
    buffer = make_buffer("buffer.n_step=3")
    worker = make_worker(*COUNTER, "env.kwargs.length=2", f"env.kwargs.terminates={terminates}")
    buffer.add(random_segments(worker, 2))
    # With the agent's own gamma of 0.5, the first target is 1.5 + 0.25 V(final observation).
    first, second = (0, 0) if terminates else (0.5, 1)
    assert contents(buffer) == {(0, 0, 1.5, first, 0, 2), (0, 1, 1, second, 0, 2)}


@pytest.mark.parametrize("n_step", [1, 3])
def test_no_transition_joins_two_episodes(make_buffer, n_step):
    buffer, worker = (
        make_buffer(f"buffer.n_step={n_step}"),
        make_worker(*COUNTER, "env.kwargs.length=5"),
    )
    for iteration in range(5):
        buffer.add(random_segments(worker, 4, iteration))
    assert {(row[0], row[1], row[4], row[5]) for row in contents(buffer)} == {
        (episode, step, episode, min(step + n_step, 5)) for episode in range(4) for step in range(5)
    }


def test_episodes_of_3_and_5_steps_give_8_transitions_with_their_final_observations(make_buffer):
    buffer = make_buffer("train.num_envs=2")
    workers = {length: make_worker(*COUNTER, f"env.kwargs.length={length}") for length in (3, 5)}
    buffer.add([random_segments(worker, length)[0] for length, worker in workers.items()])
    assert len(buffer) == 8
    assert {row[-1] for row in contents(buffer)} == {1, 2, 3, 4, 5}


def test_the_oldest_leave_first_and_a_saved_buffer_goes_on_where_it_was(make_buffer, tmp_path):
    settings = ["buffer.capacity=20", "buffer.n_step=2"]
    worker = make_worker(*COUNTER, "env.kwargs.length=1000")
    saved, loaded = make_buffer(*settings), make_buffer(*settings)
    for iteration in range(2):
        saved.add(random_segments(worker, 13, iteration))
    saved.save(tmp_path)
    loaded.load(tmp_path)
    assert len(loaded) == 20
    assert contents(loaded) == {(0, step, 1.5, 0.5, 0, step + 2) for step in range(5, 25)}
    loaded.add(random_segments(worker, 3, 2))
    assert contents(loaded) == {(0, step, 1.5, 0.5, 0, step + 2) for step in range(8, 28)}


def test_a_buffer_larger_than_memory_is_refused_with_its_size(make_buffer):
    with (
        pytest.raises(ConfigError, match=r"buffer.capacity: .* need 28,000.0 GB"),
        closing(make_buffer("buffer.capacity=1e12", "train.env_steps=1e12")),
    ):
        pass


@given(
    st.lists(
        st.tuples(st.integers(1, 6), st.sampled_from(["terminated", "truncated", "abandoned"]))
    ),
    st.integers(1, 4),
    st.integers(1, 7),
)
def test_n_step_returns_equal_the_definition_however_blocks_are_cut(episodes, n_step, block):
    episodes = [*episodes, (1, "terminated")]
    steps = [
        (e, t, end if t == n - 1 else "") for e, (n, end) in enumerate(episodes) for t in range(n)
    ]
    expected = []
    for episode, step, _ in steps:
        length, end = episodes[episode]
        k = min(n_step, length - step)
        reward = sum(0.5**i * (step + i + 1) for i in range(k))
        discount = 0 if end == "terminated" and step + k == length else 0.5 ** (k - 1)
        expected.append((episode, step, reward, discount, episode, step + k))

    spaces = Spaces((Leaf((), (2,), "float32"),), Continuous((1,), "float32", (-1,), (1,)))
    transitions = Transitions(BufferContext(spaces, 1, 1, 0.5, 100), n_step)
    rows = []
    for at in range(0, len(steps), block):
        episode, step, end = map(np.array, zip(*steps[at : at + block], strict=True))
        segment = Segment(
            observation=[np.c_[episode, step]],
            action=np.zeros((len(step), 1)),
            reward=step + 1.0,
            next_observation=[np.c_[episode, step + 1]],
            first=step == 0,
            terminated=end == "terminated",
            truncated=end == "truncated",
        )
        rows.append(transitions.rows([segment]))
    assert as_tuples(transitions.experience(tf.constant(np.concatenate(rows)))) == expected
