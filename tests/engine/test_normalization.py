"""agent.normalize_observations and agent.normalize_rewards."""

import numpy as np
import pytest
from agent_runs import NORMALIZED, run_of
from logged_data import d4rl_arrays, write_npz
from shortcuts import Untraced, agent_for, composed, worker_for
from support import (
    OFFLINE,
    cli,
    collect,
    fitted,
    make_batch,
    replayed_return,
    rows,
)

from rlhydra.engine.normalization import Moments, Normalization


@pytest.mark.parametrize(("bound", "divisor"), [(0.5, 3.5), (50, np.std([1, 1.5, 1.75]))])
def test_xqc_divides_rewards_by_more_if_its_atoms_could_not_hold_the_returns(bound, divisor):
    settings = ("agent=xqc", "env.id=toy_envs:Counter-v0", "agent.gamma=0.5", "train.num_envs=1")
    settings += (f"agent.value_bound={bound}",)
    normalization = Normalization(composed(*settings), agent_for(*settings))
    normalization.observe(collect(worker_for(*settings), 3))
    scaled = normalization.scaling(lambda batch: batch.next_time_step.reward)(make_batch(0))
    np.testing.assert_allclose(scaled, make_batch(0).next_time_step.reward / divisor, rtol=1e-5)


def test_the_statistics_are_those_of_all_steps_and_of_their_discounted_returns():
    settings = (*NORMALIZED, "env.id=toy_envs:Counter-v0", "agent.gamma=0.5", "train.num_envs=1")
    agent, worker = agent_for(*settings), worker_for(*settings)
    normalization = Normalization(composed(*settings), agent)
    for iteration in range(3):
        normalization.observe(collect(worker, 2, iteration))
    normalization.adopt()
    seen = np.float32([(episode, step) for episode in (0, 1) for step in (0, 1, 2)])
    for network in (agent.actor, *agent.critics, *agent.target_critics):
        expected = (seen - seen.mean(0)) / seen.std(0)
        np.testing.assert_allclose(network.features_at(seen), expected, atol=1e-6)
    batch = make_batch(0)
    scaled = normalization.scaling(lambda experience: experience.next_time_step.reward)(batch)
    expected = batch.next_time_step.reward / np.std([1, 1.5, 1.75])
    np.testing.assert_allclose(scaled, np.clip(expected, -10, 10), rtol=1e-5)


@pytest.mark.parametrize("name", ["td3", "dqn", "crossq"])
def test_a_run_learns_from_standardised_values(name):
    """These runs are also resumed, in test_every_agent.py."""
    assert rows(run_of(name))[-1]["loss/critic"] < 5  # and far more on values near 1,000


def test_the_statistics_are_exported():
    run = run_of("td3")
    assert cli("export", run.path, "--out=out") == 0
    assert replayed_return(run, "out") == pytest.approx(run.manifest().eval_return, rel=1e-4)


@pytest.mark.parametrize("name", OFFLINE)
def test_an_offline_agent_ignores_the_units_of_its_dataset(name):
    losses = []
    for size in (1, 64):
        arrays = d4rl_arrays()
        arrays |= {k: size * arrays[k] for k in ("observations", "next_observations", "rewards")}
        keys = NORMALIZED[: 1 if name == "bc" else 2]
        data = ("env=none", "env.id=none", f"dataset.path={write_npz(arrays, f'{size}.npz')}")
        losses.append(Untraced(*fitted(name), *keys, *data).learn(2)["loss/total"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def test_moments_equal_those_of_all_rows_at_once():
    rows = np.random.default_rng(0).normal(1000, [0.01, 3], (100, 2)).astype(np.float32)
    moments = Moments.blank(2)
    for part in np.split(rows, [1, 30]):
        moments.update(part)
    np.testing.assert_allclose(moments.mean, rows.astype(float).mean(0), rtol=1e-12)
    np.testing.assert_allclose(moments.variance, rows.astype(float).var(0), rtol=1e-9)
