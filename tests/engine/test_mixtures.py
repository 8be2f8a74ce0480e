"""A dataset and an environment in one run."""

import csv
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from agent_runs import DATA, MARKED
from logged_data import d4rl_arrays, write_npz
from shortcuts import (
    LEAN,
    Traced,
    Untraced,
    agent_for,
    composed,
    train_unsaved,
    train_untraced,
    worker_for,
)
from support import (
    cli,
    collect,
    configure,
    fitted,
    result,
    rows,
    tiny,
    train,
    unbroken,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from undrawn import undrawn
from warm_start import exit_code

from rlhydra.analysis.comparison import curve
from rlhydra.analysis.results import read_results
from rlhydra.config.composition import compose_config
from rlhydra.datasets.reading import read_table
from rlhydra.engine.components import build_buffer
from rlhydra.engine.inputs import read_inputs
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory

MARK = 1000  # every logged reward, which the environment's never come near


def mixture(*settings, steps=16):
    arrays = d4rl_arrays() | {"rewards": np.full(112, MARK)}
    settings = (f"dataset.path={Path(write_npz(arrays)).absolute()}", "train.num_envs=1", *settings)
    config = composed(*settings)
    inputs = read_inputs(config)
    data = inputs.dataset.table, inputs.dataset.training
    buffer = build_buffer(
        config, inputs.spaces, agent_for(*settings), *data, rewards=inputs.rewards
    )
    if steps:
        buffer.add(collect(worker_for(*settings), steps))
    return buffer


def drawn(buffer, updates=400):
    [values] = buffer.sample(updates, np.random.default_rng(0))
    return values


@pytest.mark.parametrize("kind", ["uniform", "prioritized", "reverb"])
def test_the_share_of_every_batch_comes_from_the_data(kind):
    buffer = mixture("dataset.share=0.25", f"buffer={kind}")
    values = drawn(buffer)
    buffer.close()
    logged = values["reward"] == MARK
    assert set(logged.sum(1)) == {4}
    arrays = d4rl_arrays()
    pairs = np.hstack([arrays["observations"], arrays["next_observations"]])
    seen = np.concatenate([values["observation0"], values["next_observation0"]], -1)[logged]
    np.testing.assert_array_equal(np.unique(seen, axis=0), np.unique(pairs, axis=0))


def test_without_a_share_both_are_one_pool_and_an_empty_replay_gives_way():
    assert (drawn(mixture())["reward"] == MARK).mean() == pytest.approx(112 / 128, abs=0.01)
    assert (drawn(mixture("dataset.share=0.1", steps=0))["reward"] == MARK).all()


def test_logged_steps_are_summed_within_their_episodes_after_the_shift():
    settings = ("buffer.n_step=3", "agent.gamma=0.5", "train.reward_scale=0.002")
    values = drawn(mixture(*settings, "train.reward_shift=-1", steps=0))
    found = set(zip(values["reward"].ravel().round(5), values["discount"].ravel(), strict=True))
    ends = {(1, 1), (1, 0), (1.5, 0.5), (1.5, 0), (1.75, 0)}
    assert found == {(1.75, 0.25), *ends}


def test_the_errors_of_logged_steps_set_no_priority():
    buffer = mixture("dataset.share=0.5", "buffer=prioritized", "buffer.priority_exponent=1")
    values = drawn(buffer, 50)
    assert (values["weights"][values["reward"] == MARK] == 1).all()
    buffer.reprioritize(np.where(values["reward"] == MARK, 99, 0.5))
    np.testing.assert_allclose(buffer._replay._masses.values[:16], 0.5, atol=1e-5)


def online(name):
    return (
        f"agent={name}",
        DATA,
        "train.pretrain_updates=200",
        "train.env_steps=300",
        "eval.every=100",
    )


FINE_TUNED = (*online("iql"), MARKED, "dataset.validation_share=0.25")


def test_a_run_is_exact_across_kills_in_both_phases():
    """In test_every_agent.py, runs of CQL and XQC with both phases are resumed too."""
    arguments = tiny(*FINE_TUNED, *LEAN, "checkpoint.every_seconds=0")
    assert exit_code(*arguments, FAULT="2:self-SIGKILL@evaluation") == -signal.SIGKILL
    assert RunDirectory("run").manifest().env_steps == 0 < RunDirectory("run").manifest().updates
    assert exit_code(*arguments, FAULT="90:self-SIGKILL") == -signal.SIGKILL
    assert RunDirectory("run").manifest().env_steps > 100
    assert result(train_unsaved(*FINE_TUNED)) == result(unbroken(*FINE_TUNED))


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_an_online_agent_pretrains_on_the_data_alone(name):
    arrays = d4rl_arrays() | {"rewards": np.full(112, MARK)}
    trainee = Untraced(*online(name), f"dataset.path={write_npz(arrays)}")
    _, sums = trainee.model.train(1, np.random.default_rng(0))
    squares = {"sac": 1, "td3": 2}[name]  # of two critics, which SAC halves
    assert sums["loss/total"] == (pytest.approx(squares * MARK**2, rel=0.01), 1)


@undrawn
def test_rows_mirrors_and_curves_show_both_phases():
    run = unbroken(*FINE_TUNED)
    found = [(row["env_steps"], row["updates"]) for row in rows(run) if "eval/return" in row]
    assert found == [(0, 100), (0, 200), (100, 200), (200, 300), (300, 400)]
    assert curve(read_results([run.path]), "env_steps")[0].tolist() == [-100, 0, 100, 200, 300]
    events = EventAccumulator(str(run.tensorboard)).Reload().Scalars("eval/return")
    assert [event.step for event in events] == [100, 200, 300, 400, 500]
    assert cli("report", run.path, "--out=report") == 0
    [summary] = csv.DictReader(Path("report/summary.csv").read_text().splitlines())
    assert float(summary["mean"]) == rows(run)[-1]["eval/return"]


def test_a_callbacks_draws_differ_from_row_to_row_while_a_run_pretrains():
    run = train_unsaved(
        *online("td3_bc"), "train.env_steps=120", "callbacks.draws._target_=own_code.Draws"
    )
    draws = [row["draw"] for row in rows(run)]
    assert len(set(draws)) == len(draws) == 4


def test_warm_up_acts_with_the_pretrained_policy():
    settings = ("agent.exploration_noise=0", "train.env_steps=101", "agent.alpha=0")
    arrays = d4rl_arrays() | {"actions": np.tile([0.1, 8], (112, 1))}
    train(
        *LEAN,
        *online("td3_bc"),
        *settings,
        f"dataset.path={write_npz(arrays)}",
        "agent.learning_rate=0.03",
    )
    with RunDirectory("run").lock.held():
        assert cli("collect", "run", "--replay", "--out=replay-v0") == 1
    assert cli("collect", "run", "--replay", "--out=replay-v0") == 0
    table = read_inputs(configure(*fitted("bc"), "dataset.path=replay-v0")).dataset.table
    assert np.median(table.action[table.usable], 0) == pytest.approx([0.1, 8], rel=0.15)


def test_a_shift_and_a_scale_reach_the_update_and_no_report_or_dataset():
    wrapper = "env.train_wrappers=[{_target_:toy_envs.Affine,scale:2,shift:-3}]"
    short = ("train.env_steps=200", "buffer.n_step=2", "train.updates_per_step=0.05")
    wrapped = train_untraced(*short, wrapper, "run_dir=wrapped")
    run = train_untraced(*short, "train.reward_scale=2", "train.reward_shift=-3")
    assert result(run)[0] == result(wrapped)[0]
    assert rows(run)[0]["train/return"] == pytest.approx(rows(wrapped)[0]["train/raw_return"])
    rewards = []
    for name in ("run", "wrapped"):
        assert cli("collect", name, "--replay", f"--out={name}-v0") == 0
        rewards.append(
            read_table(configure(*fitted("bc"), f"dataset.path={name}-v0").dataset, None)
        )
    raw, changed = (table.reward[table.usable] for table in rewards)
    np.testing.assert_allclose(2 * raw - 3, changed, rtol=1e-5)


def test_dqn_learns_from_demonstrations():
    arrays = d4rl_arrays() | {"actions": np.arange(112) % 4 - 1, "rewards": np.full(112, MARK)}
    data = (f"dataset.path={write_npz(arrays)}", "dataset.share=0.5")
    loss = Traced(*fitted("dqn"), *data).learn(20)["loss/critic"]
    assert loss == pytest.approx(MARK / 2, rel=0.05)


def test_an_offline_agent_that_is_given_steps_drops_its_offline_defaults():
    config = compose_config(["agent=iql", DATA, "train.env_steps=1000", "train.pretrain_updates=9"])
    assert config.collects and config.train.updates_per_step == 1
    assert config.buffer.arguments == {"capacity": 1_000_000, "n_step": 1}
    assert not config.agent.arguments["actor_learning_rate_decay"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (("dataset.share=0.5",), "dataset.path: needs a value"),
        ((DATA, "dataset.share=0"), "the data has no effect"),
        ((DATA, "agent.recurrent=true"), "a dataset holds no memories"),
        ((*fitted("ppo"), DATA), "Train agent=bc on the data"),
        ((*fitted("iql"), "train.pretrain_updates=5"), "is for a run that also collects"),
        ((*online("iql"), "train.updates=5"), "leave train.updates alone"),
        (online("rebrac"), "agent=rebrac cannot go on online"),
        ((*online("iql"), "buffer=prioritized"), "reports no errors to prioritize by"),
        (("train.reward_scale=episode_range",), "needs a dataset"),
        ((*fitted("bc"), "train.reward_shift=1"), "uses no rewards"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        configure(*settings)
