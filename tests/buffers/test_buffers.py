import functools
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shortcuts import agent_for, buffer_for, worker_for
from small_buffers import blocks_of, small_buffer
from support import NUMPY, collect, minibatches

from rlhydra.buffers.packed import Packer
from rlhydra.errors import ConfigError

COUNTER = ["env.id=toy_envs:Counter-v0", "agent.gamma=0.5", "train.num_envs=1"]
shared_agent = functools.cache(agent_for)  # buffers only read it


def counter(*settings):
    return worker_for(*NUMPY, *COUNTER, *settings)


@pytest.fixture(params=["uniform", "reverb", "prioritized"])
def make_buffer(request):
    made = []

    def make(*overrides):
        settings = [*COUNTER, f"buffer={request.param}", *overrides]
        agent = shared_agent(*COUNTER, *(text for text in overrides if text.startswith("agent.")))
        made.append(buffer_for(*settings, agent=agent))
        return made[-1]

    yield make
    for buffer in made:
        buffer.close()


def as_tuples(batch):
    """(episode, step, reward, discount, next episode, next step) for each transition."""
    now, _, then = batch
    columns = [now.observation, then.reward[:, None], then.discount[:, None], then.observation]
    return [tuple(row) for row in np.hstack(columns).tolist()]


def batches(buffer, updates=40):
    [arrays] = buffer.sample(updates, np.random.default_rng(0))
    return minibatches(buffer, arrays)


def contents(buffer):
    return {row for batch in batches(buffer) for row in as_tuples(batch.experience)}


@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_bootstraps_and_a_termination_does_not(make_buffer, terminates):
    buffer = make_buffer("buffer.n_step=3")
    worker = counter("env.kwargs.length=2", f"env.kwargs.terminates={terminates}")
    buffer.add(collect(worker, 2))
    # With the agent's own gamma of 0.5, the first target is 1.5 + 0.25 V(final observation).
    first, second = (0, 0) if terminates else (0.5, 1)
    assert contents(buffer) == {(0, 0, 1.5, first, 0, 2), (0, 1, 1, second, 0, 2)}


@pytest.mark.parametrize("n_step", [1, 3])
def test_no_transition_joins_two_episodes(make_buffer, n_step):
    buffer, worker = (
        make_buffer(f"buffer.n_step={n_step}"),
        counter("env.kwargs.length=5"),
    )
    for iteration in range(5):
        buffer.add(collect(worker, 4, iteration))
    assert {(row[0], row[1], row[4], row[5]) for row in contents(buffer)} == {
        (episode, step, episode, min(step + n_step, 5)) for episode in range(4) for step in range(5)
    }


def test_episodes_of_3_and_5_steps_give_8_transitions_with_their_final_observations(make_buffer):
    buffer = make_buffer("train.num_envs=2")
    workers = {length: counter(f"env.kwargs.length={length}") for length in (3, 5)}
    buffer.add([collect(worker, length)[0] for length, worker in workers.items()])
    assert len(buffer) == 8
    assert {row[-1] for row in contents(buffer)} == {1, 2, 3, 4, 5}


def test_the_oldest_leave_first_and_a_saved_buffer_goes_on_where_it_was(make_buffer, tmp_path):
    settings = ["buffer.capacity=20", "buffer.n_step=2"]
    worker = counter("env.kwargs.length=1000")
    saved, loaded = make_buffer(*settings), make_buffer(*settings)
    for iteration in range(2):
        saved.add(collect(worker, 13, iteration))
    saved.save(tmp_path)
    loaded.load(tmp_path)
    assert len(loaded) == 20
    assert contents(loaded) == {(0, step, 1.5, 0.5, 0, step + 2) for step in range(5, 25)}
    loaded.add(collect(worker, 3, 2))
    assert contents(loaded) == {(0, step, 1.5, 0.5, 0, step + 2) for step in range(8, 28)}


@pytest.mark.parametrize(("recency", "capacity"), [(1, 100), (1, 20), (2.5, 20), (0, 20)])
def test_recent_replay_draws_by_age_also_in_a_wrapped_ring_that_was_saved(
    recency, capacity, tmp_path
):
    settings = (
        *COUNTER,
        "buffer=recent",
        f"buffer.recency={recency}",
        f"buffer.capacity={capacity}",
    )
    saved, loaded = (buffer_for(*settings, agent=shared_agent(*COUNTER)) for _ in range(2))
    saved.add(collect(counter("env.kwargs.length=1000"), 27))
    saved.save(tmp_path)
    loaded.load(tmp_path)
    steps = np.concatenate(
        [batch.experience.time_step.observation[:, 1] for batch in batches(loaded, 1000)]
    )
    held = min(capacity, 27)
    shares = np.bincount(26 - steps.astype(int), minlength=held).cumsum() / len(steps)
    expected = (np.arange(1, held + 1) / held) ** (1 / (1 + recency))
    np.testing.assert_allclose(shares, expected, atol=0.015)


def test_a_buffer_larger_than_memory_is_refused_with_its_size(make_buffer):
    with (
        pytest.raises(ConfigError, match=r"buffer.capacity: .* need (28|53|1,528),000.0 GB"),
        closing(make_buffer("buffer.capacity=1e12", "train.env_steps=1e12")),
    ):
        pass


ENDS = st.sampled_from(["terminated", "truncated", "abandoned"])
EPISODES = st.lists(st.tuples(st.integers(1, 6), ENDS), max_size=12)


@given(
    st.lists(EPISODES, min_size=1, max_size=3),
    st.integers(1, 5),
    st.integers(1, 7),
    st.integers(1, 99),
)
def test_n_step_returns_equal_the_definition_in_any_blocks_and_ring(
    streams, n_step, block, capacity
):
    buffer = small_buffer(len(streams), block, capacity, n_step)
    for segments in blocks_of(streams, block):
        buffer.add(segments)
    [batch] = minibatches(buffer, buffer.read(np.arange(len(buffer))[None]))
    found = as_tuples(batch.experience)
    assert len(set(found)) == len(found) >= min(capacity, len(streams) * (61 - n_step))
    for episode, step, *rest in found:
        length, end = [*streams[int(episode) // 100], (99, "")][int(episode) % 100]
        k = min(n_step, length - int(step))
        reward = sum(0.5**i * (step + i + 1) for i in range(k))
        discount = 0 if end == "terminated" and step + k == length else 0.5 ** (k - 1)
        assert rest == [reward, discount, episode, step + k]


@given(
    st.lists(EPISODES, min_size=1, max_size=3),
    st.integers(1, 5),
    st.booleans(),
    st.integers(1, 7),
    st.integers(1, 40),
)
def test_a_store_gives_the_items_that_packing_on_arrival_does(
    streams, span, sequences, block, capacity
):
    options = {"length": span} if sequences else {"n_step": span}
    buffer = small_buffer(len(streams), block, capacity, **options)
    packer, rows = Packer(buffer.columns, buffer.view, len(streams)), []
    for segments in blocks_of(streams, block):
        buffer.add(segments)
        rows.extend(packer.pack(segments))
        assert len(rows) == buffer.added
        if newest := range(len(rows) - len(buffer), len(rows)):
            found = buffer.read(np.array(newest) % buffer._most_items)
            np.testing.assert_equal(found, packer.unpack(np.array(rows[newest.start :])))


def test_a_block_larger_than_the_store_leaves_its_last_steps():
    buffer = small_buffer(1, 1, capacity=4)
    for segments in blocks_of([[(3, "terminated")] * 20], 30):
        buffer.add(segments)
    found = [steps["next_observation0"].tolist() for steps in buffer.episodes()]
    assert found == [[[18, 3]], [[19, 1], [19, 2], [19, 3]]]


def test_no_sequence_joins_two_episodes_and_padding_has_no_weight(make_buffer):
    settings = ["agent.recurrent=true", "agent.sequence_length=4", "env.kwargs.length=6"]
    buffer, worker = make_buffer(*settings), worker_for(*COUNTER, *settings)
    for iteration in range(3):
        buffer.add(collect(worker, 5, iteration))
    seen = set()
    for experience, weights in batches(buffer):
        assert np.mean(weights) == pytest.approx(1)
        for steps, real in zip(
            experience.next_time_step.observation.numpy(), weights > 0, strict=True
        ):
            seen.add(tuple(map(tuple, steps[real])))
    pieces = [(1, 2, 3, 4), (5, 6)]
    assert seen == {
        tuple((episode, step) for step in piece) for episode in (0, 1) for piece in pieces
    }


@pytest.mark.parametrize("make_buffer", ["prioritized"], indirect=True)
def test_errors_set_the_chances_and_weights_undo_them(make_buffer, tmp_path):
    settings = [
        "buffer.priority_exponent=0.5",
        "buffer.importance_exponent=0.5",
        "agent.batch_size=200",
    ]
    saved, buffer = make_buffer(*settings), make_buffer(*settings)
    worker = counter("env.kwargs.length=1000")
    saved.add(collect(worker, 2))
    steps = [batch.experience.time_step.observation[:, 1] for batch in batches(saved, 2)]
    saved.reprioritize(np.where(np.array(steps) == 0, 1.0, 16.0))
    saved.save(tmp_path)
    buffer.load(tmp_path)
    buffer.add(collect(worker, 1, 1))  # a new item gets the largest priority so far
    drawn = batches(buffer)
    steps = np.concatenate([batch.experience.time_step.observation[:, 1] for batch in drawn])
    np.testing.assert_allclose(
        np.bincount(steps.astype(int)) / 8000, np.array([1, 4, 4]) / 9, atol=0.03
    )
    exponent = 0.5 + 0.5 * 3 / 600
    weights = np.concatenate([batch.weights for batch in drawn])
    np.testing.assert_allclose(weights, np.where(steps == 0, 1, 0.25**exponent), rtol=1e-4)
