"""Frames that are stored once, saves of what has changed, hindsight and seeded priorities."""

import re
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from careless_runs import env
from hypothesis import given
from hypothesis import strategies as st
from shortcuts import (
    SAVING,
    buffer_for,
    composed,
    killed_copy,
    train_unsaved,
    worker_for,
)
from support import (
    collect,
    fitted,
    result,
    rows,
    segment_of,
)

from rlhydra.buffers.base import BufferContext
from rlhydra.buffers.samplers import SumTree
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.engine.inputs import read_inputs
from rlhydra.envs.actions import Discrete
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.runs.checkpoints import Checkpoints


class Film:
    """Stacks of four frames of noise. An episode starts with its first frame four times."""

    def __init__(self, side, length, axis=0, seed=0):
        self.side, self.length, self.axis = side, length, axis
        self.rng, self.step, self.shown = np.random.default_rng(seed), 0, {}

    def segment(self, steps):
        now, then = [], []
        for _ in range(steps):
            if self.step % self.length == 0:
                self.frames = [self.frame()] * 4
            now.append(np.stack(self.frames, self.axis))
            self.frames = [*self.frames[1:], self.frame()]
            then.append(np.stack(self.frames, self.axis))
            self.step += 1
        at, names = np.arange(self.step - steps, self.step), self.rng.random(steps)
        self.shown |= dict(zip(names, zip(now, then, strict=True), strict=True))
        first, last = at % self.length == 0, at % self.length == self.length - 1
        return segment_of(
            [np.array(now)], 0 * at, names, [np.array(then)], first, last & False, last
        )

    def frame(self):
        return self.rng.integers(256, size=(self.side, self.side), dtype=np.uint8)


def film_buffer(film, capacity, streams=1, block=100):
    shape = np.stack([film.frame()] * 4, film.axis).shape
    spaces = Spaces((Leaf((), shape, "uint8"),), Discrete(2, 0))
    context = BufferContext(spaces, streams, 1, 0.5, 10**6, streams * block)
    return UniformBuffer(context, capacity=capacity, n_step=1)


def assert_holds(buffer, *films):
    values, shown = buffer.read(np.arange(len(buffer))), {}
    for film in films:
        shown |= film.shown
    now, then = zip(*(shown[name] for name in values["reward"]), strict=True)
    np.testing.assert_array_equal(values["observation0"], now)
    np.testing.assert_array_equal(values["next_observation0"], then)


@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 6), st.integers(1, 30), st.booleans())
def test_stacks_come_back_exactly_and_each_frame_is_held_once(
    streams, length, block, capacity, last
):
    films = [Film(16, length, -last, seed) for seed in range(streams)]
    buffer = film_buffer(films[0], capacity, streams, block)
    for _ in range(80 // block):
        buffer.add([film.segment(block) for film in films])
        assert_holds(buffer, *films)
    store = buffer.store
    steps = store.capacity + block
    assert store.state.planes["observation0"] <= steps + -(-steps // length) + 5 * streams


def save(buffer, checkpoints):
    """Returns the bytes that it wrote."""
    before = psutil.Process().io_counters().write_chars
    with checkpoints.writing() as folder:
        buffer.save(folder)
    buffer.saved_in(checkpoints.folders()[-1])
    return psutil.Process().io_counters().write_chars - before


@pytest.fixture
def saved():
    """A wrapped ring of some 8 MB, which was saved twice."""
    film, checkpoints = Film(64, 70), Checkpoints(Path("checkpoints"))
    buffer = film_buffer(film, 2000)
    for _ in range(25):
        buffer.add([film.segment(100)])
    assert save(buffer, checkpoints) > 16e6
    buffer.add([film.segment(20)])
    assert save(buffer, checkpoints) < 1.5e6
    return film, checkpoints


def loaded(film, checkpoints):
    buffer = film_buffer(Film(64, 70), 2000)
    buffer.load(checkpoints.newest())
    assert len(buffer) == 2000
    assert_holds(buffer, film)
    return buffer


def test_a_save_writes_only_what_changed_also_after_a_resume(saved):
    film, checkpoints = saved
    for _ in range(3):
        buffer = loaded(film, checkpoints)
        buffer.add([film.segment(20)])
        assert save(buffer, checkpoints) < 1.5e6
    loaded(film, checkpoints)


def flip(path):
    with path.open("r+b") as file:
        first = file.read(1)[0]
        file.seek(0)
        file.write(bytes([first ^ 1]))


def test_a_flipped_bit_in_a_page_that_both_checkpoints_share_is_mended(saved):
    film, checkpoints = saved
    newest = checkpoints.folders()[-1]
    shared = [path for path in sorted(newest.glob("pages/a/*")) if path.stat().st_nlink == 2]
    flip(shared[0])
    shared[1].unlink()
    loaded(film, checkpoints)
    assert checkpoints.newest() == newest
    for copy in "ab":
        flip(newest / "pages" / copy / shared[2].name)
    with pytest.raises(RunDirectoryError, match="Every checkpoint"):
        checkpoints.newest()


def test_without_hard_links_everything_is_written(saved, monkeypatch):
    film, checkpoints = saved
    buffer = loaded(film, checkpoints)
    monkeypatch.setattr("os.link", mock.Mock(side_effect=PermissionError))
    assert save(buffer, checkpoints) > 16e6
    loaded(film, checkpoints)


PAGES = (*env("Bytes", shape=[2, 64, 64]), "buffer.capacity=150", "train.updates_per_step=0.04")


def test_pages_of_frames_and_priorities_give_one_result_across_a_resume_and_placements():
    """In test_every_agent.py, runs with priorities are also killed, compiled and recurrent."""
    settings = (*fitted("td3"), *PAGES, "buffer=prioritized", "buffer.n_step=2", SAVING)
    settings += ("network.share_encoder=true", "train.env_steps=400", "eval.every=0")
    whole = train_unsaved(*settings, "run_dir=whole")
    assert list(killed_copy(whole).checkpoints.glob("*/pages/a/*"))
    assert result(train_unsaved(*settings, "compute=local")) == result(whole)


def test_a_sum_tree_draws_in_proportion_and_never_an_empty_place():
    tree = SumTree(7)
    tree.set(np.array([0, 2, 5]), np.array([9.0, 1, 3]))
    tree.set(np.array([0]), np.array([4.0]))
    places, masses = tree.draw(np.random.default_rng(0), (100, 80))
    shares = np.bincount(places.ravel(), minlength=7) / 8000
    np.testing.assert_allclose(shares, np.array([4, 0, 1, 0, 0, 3, 0]) / 8, atol=0.02)
    assert set(zip(places.flat, masses.flat, strict=True)) == {(0, 4), (2, 1), (5, 3)}


@pytest.mark.parametrize("ends", [False, True])
def test_hindsight_takes_goals_evenly_from_the_rest_of_the_episode(ends):
    settings = (*env("Goal", ends=ends), "buffer=her", "buffer.capacity=30", "agent.batch_size=10")
    buffer, worker = buffer_for(*settings), worker_for(*settings)
    episodes, current = [], [None, None]
    for iteration in range(15):
        buffer.add(segments := collect(worker, 7, iteration, envs=2))
        for stream, segment in enumerate(segments):
            for first, place in zip(segment.first, segment.next_observation[0][:, 0], strict=True):
                if first:
                    current[stream] = []
                    episodes.append(current[stream])
                current[stream].append(place)
    futures = {place: episode[at:] for episode in episodes for at, place in enumerate(episode)}
    [batch] = buffer.sample(2000, np.random.default_rng(0))
    reached, goal = batch["next_observation0"][..., 0], batch["observation1"][..., 0]
    np.testing.assert_array_equal(batch["next_observation1"][..., 0], goal)
    np.testing.assert_array_equal(batch["reward"], -1.0 * (np.abs(reached - goal) > 0.5))
    np.testing.assert_array_equal(batch["discount"] == 0, (batch["reward"] == 0) & ends)
    assert (goal[:, 8:] % 1 == 0).all()  # the real goals
    for place in np.unique(reached):
        goals, counts = np.unique(goal[:, :8][reached[:, :8] == place], return_counts=True)
        assert goals.tolist() == sorted(futures[place]) and counts.min() > counts.max() / 3


@pytest.mark.parametrize("name", ["dqn", "sac"])  # for discrete and for continuous actions
def test_hindsight_learns_and_resumes_exactly(name):
    settings = (*fitted(name), *env("Goal", discrete=name == "dqn"), "buffer=her")
    settings += (
        "agent.learning_rate=5e-3",
        "agent.gamma=0.8",
        "agent.hidden=[32,32]",
        "agent.tau=0.05",
    )
    settings += ("agent.batch_size=64", "env.info_metrics.there=last", "buffer.capacity=700")
    settings += ("agent.target_period=1",) * (name == "dqn")
    settings += ("train.env_steps=2100", "train.steps_per_iteration=30", "eval.every=0")
    run = train_unsaved(*settings)
    if name == "dqn":  # what is saved of the buffer does not depend on the agent
        train_unsaved(*settings, "train.env_steps=910", "run_dir=resumed")
        assert result(train_unsaved(*settings, "run_dir=resumed"))[0] == result(run)[0]
    assert rows(run)[-1]["eval/there"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ((), "the observation is no Dict with an array as achieved_goal"),
        (env("Goal", fault="one_norm"), "must give a reward for each row"),
        (env("Goal", fault="bonus"), "They must agree"),
        ((*env("Goal"), "agent.recurrent=true"), "a memory has seen the real goal"),
    ],
)
def test_a_task_that_hindsight_would_get_wrong_is_refused(settings, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read_inputs(composed(*settings, "buffer=her"))
