"""Users' subclasses of the built-in agents, and what is refused at the start."""

import gc
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hydra.utils import get_object
from known_values import BATCH
from shortcuts import (
    Traced,
    agent_for,
    composed,
    train_unsaved,
    train_untraced,
    untraced,
)
from support import (
    AGENTS,
    BY_VALUES,
    ON_ROLLOUTS,
    configure,
    fitted,
    make_agent,
    make_batch,
    result,
    rows,
    tiny,
    unbroken,
)

import rlhydra
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.building.hooks import BUILDING, TRACED
from rlhydra.config.hooks import methods
from rlhydra.config.signatures import signature
from rlhydra.engine.components import own_rewards
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory

SUBCLASSES = """
from rlhydra.agents.sac import Sac
from rlhydra.agents.sac import Sac as Again
from rlhydra.config.types import UnitInterval

class Same(Sac):
    pass

class More(Same):
    def __init__(self, *arguments, share: UnitInterval = 0.5, **keys):
        super().__init__(*arguments, **keys)
        self.share = share
"""


@pytest.mark.parametrize("name", ["Same", "More", "Again"])
def test_a_subclass_inherits_its_keys_and_their_checks(name, monkeypatch):
    Path("subclasses.py").write_text(SUBCLASSES)
    monkeypatch.syspath_prepend(".")
    target = f"agent._target_=subclasses.{name}"
    agent = make_agent(target, "agent.tau=0.25", "network.layer_norm=true")
    assert agent.tau == 0.25 and len(agent.actor.variables) == 6
    for override, message in {
        "agent.tau=2": "agent.tau=2: expected float <= 1",
        "+agent.tua=1": "agent.tua: no such key; did you mean agent.tau?",
        "~agent.tau": "agent.tau: needs a value",
        "+agent.share=2": "expected float <= 1" if name == "More" else "agent.share: no such key",
    }.items():
        with pytest.raises(ConfigError, match=re.escape(message)):
            configure(target, override)


OLDER = """
from rlhydra.agents.sac import Sac

class Older(Sac):
    def __init__(self, *specs, gamma, learning_rate, hidden, recurrent, memory_size, tau,
                 target_period, reward_scale, gradient_clipping, initial_temperature,
                 target_entropy):
        keys = {k: v for k, v in locals().items() if k not in ("self", "specs", "__class__")}
        super().__init__(*specs, **keys)
"""


def test_a_subclass_that_spells_out_its_keys_leaves_the_others_to_its_base(monkeypatch):
    Path("older.py").write_text(OLDER)
    monkeypatch.syspath_prepend(".")
    with pytest.raises(ConfigError, match=r"agent\.critics: no such key"):
        configure("agent._target_=older.Older")
    others = ("critics", "critics_in_target", "actor_value", "entropy_in_target", "policy_delay")
    agent = make_agent("agent._target_=older.Older", *(f"~agent.{key}" for key in others))
    assert len(agent.critics) == 2


@pytest.mark.parametrize("name", AGENTS)
def test_each_method_that_an_agent_offers_for_overriding_reaches_its_update(name):
    kind = get_object(composed(*fitted(name)).agent.target)
    offered = re.findall(r"`(\w+)`", kind.__doc__.partition(".")[0])
    assert "actor_losses" in offered or name in BY_VALUES
    agent = agent_for(*fitted(name))
    batch = BATCH if name in ("brac", "rebrac") else make_batch(0, discrete=name in BY_VALUES)
    info = {"log_prob": tf.fill([16], -2.0), "cost": tf.ones(16)}

    def loss():
        if name not in ON_ROLLOUTS:
            return float(agent.loss(batch).loss)
        rollout = batch._replace(action_step=batch.action_step._replace(info=info))
        if rewards := own_rewards(agent):
            then = rollout.next_time_step._replace(reward=rewards(rollout))
            rollout = rollout._replace(next_time_step=then)
        return float(agent.loss(agent.preprocess_sequence(rollout)).loss)

    for method in offered:
        plain, original = loss(), getattr(kind, method)
        changed = {
            method: lambda *a, of=original: tf.transpose(
                tf.transpose(of(*a)) + tf.linspace(0.0, 50.0, 16)
            )
        }
        agent.__class__ = type("Mine", (kind,), changed)
        if method == "actor_losses" and name in (
            "td3",
            "crossq",
            "xqc",
        ):  # which only training computes
            assert max(agent.train(batch).extra.actor_loss for _ in range(3)) > 10
        else:
            assert loss() != pytest.approx(plain, rel=1e-3), method
        agent.__class__ = kind


def test_logged_numbers_are_means_since_the_last_row_and_change_nothing():
    run = train_unsaved("agent._target_=own_code.Logging")
    assert result(run)[0] == result(unbroken())[0]
    last = rows(run)[-1]
    assert last["mine/one"] == 1 and last["loss/counter"] == np.mean(range(404, 501, 4))
    assert -4 < last["agent/reward"] < 0


def test_an_extended_run_goes_on_at_the_new_lines_rate():
    settings = (*fitted("ppo"), "train.steps_per_iteration=128", "logging.every=128")
    train_unsaved(*settings, "train.env_steps=256")
    rates = [
        row["agent/learning_rate"] for row in rows(train_unsaved(*settings, "train.env_steps=384"))
    ]
    assert rates == pytest.approx([3e-4, 1.5e-4, 1e-4])


def test_the_first_block_uses_the_weights_that_begin_run_set_even_with_a_lag(monkeypatch):
    blocks, add = [], UniformBuffer.add
    monkeypatch.setattr(
        UniformBuffer, "add", lambda self, new: blocks.append(new) or add(self, new)
    )
    settings = ("train.warmup_steps=0", "train.env_steps=20", "train.policy_lag=1")
    settings += ("train.updates_per_step=0.1",)
    with untraced():
        train_unsaved("agent._target_=own_code.StartsSaturated", *settings)
    np.testing.assert_allclose([segment.action for segment in blocks[0]], 1, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("MisspeltHook", "end_iteraton would never be called; did you mean end_iteration?"),
        ("StockLoss", "StockLoss.alpha_loss would never be called"),
        ("ReplacesItsActor", "Override make_actor or make_critic instead"),
        ("IgnoresItsPlan", "make_critic must return a head that is made from its `plan`"),
        ("MixesInTooLate", "Put the class that has it before the agent"),
        ("MisspeltValue", "did you mean test_policies?"),
        ("LogsATakenName", "the agent logs agent/entropy itself"),
        ("SummedLoss", "SummedLoss.actor_losses must give one value for each step"),
        (
            "ColumnLoss",
            "ColumnLoss.critic_losses must give one value for each step, as [N], not (16, 16)",
        ),
    ],
)
def test_a_faulty_agent_is_refused_as_it_is_built_or_traced(name, message):
    with pytest.raises((ConfigError, ValueError), match=re.escape(message)):
        Traced(f"agent._target_=own_code.{name}")


def test_slips_that_fail_deep_in_the_update_are_named():
    with pytest.raises(AttributeError, match=r"MakesTheWrongHead\.make_actor return a head that"):
        Traced("agent._target_=own_code.MakesTheWrongHead")
    with pytest.raises(ConfigError, match="must return a dict of extras, not None"):
        Traced(*fitted("ppo"), "agent._target_=own_code.ForgetsItsResult")
    with pytest.raises(KeyError, match=r"set env\.extras=\[sim\.place\]"):
        Traced("agent._target_=own_code.SacWithExtras")


def public_methods(kind):
    ours = (base for base in kind.__mro__ if base.__module__.startswith("rlhydra."))
    return {name for base in ours for name in methods(base) if name[0] != "_"}


def test_every_method_of_a_built_in_agent_is_a_known_hook():
    kinds = [get_object(composed(*fitted(name)).agent.target) for name in AGENTS]
    found = set().union(*map(public_methods, kinds)) - public_methods(rlhydra.Agent)
    assert found == {*BUILDING, *TRACED} - {
        "update",
        "pretrain",
        "preprocess_sequence",
        "_preprocess_sequence",
    }


@pytest.mark.parametrize(
    ("name", "hook"),
    [
        ("dqn", "rewards"),
        ("dqn", "actor_losses"),
        ("dqn", "make_actor"),
        ("dqn", "preprocess_sequence"),
        ("cql", "fit_critics"),
        ("bc", "td_target"),
        ("bc", "pretrain"),
    ],
)
def test_a_hook_that_this_agent_would_not_call_is_refused(name, hook, monkeypatch):
    module, _, kind = composed(*fitted(name)).agent.target.rpartition(".")
    Path(f"{name}_{hook}.py").write_text(
        f"from {module} import {kind}\nclass Mine({kind}):\n"
        f"    def {hook}(self, *arguments): return super().{hook}(*arguments)\n"
    )
    monkeypatch.syspath_prepend(".")
    with pytest.raises(ConfigError, match=f"Mine.{hook} would never be called"):
        Traced(*fitted(name), f"agent._target_={name}_{hook}.Mine")


def test_an_agent_that_could_not_be_saved_is_refused_before_its_first_step():
    with pytest.raises(ConfigError, match="The agent cannot be checkpointed"):
        train_untraced("agent._target_=own_code.Unsaveable")
    assert RunDirectory("run").manifest().env_steps == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["agent._target_=own_code.SetsGamma"], "agent.gamma was set after"),
        *(
            (
                [
                    *fitted("bc" if "actor" in path else "dqn"),
                    f"callbacks.a={{_target_:own_code.Sets,path:{path}}}",
                ],
                f"{path} was set after",
            )
            for path in ("tau", "learning_rate", "actor.trainable", "critic_optimizer")
        ),
        ([*fitted("ppo"), "agent._target_=own_code.LateBonus"], "override rewards(batch)"),
    ],
)
def test_a_change_that_the_traced_update_would_never_see_is_refused(settings, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        train_unsaved(*settings)


def test_an_allowed_counter_and_default_widths_that_a_torso_ignores_are_noted():
    settings = tiny(
        "agent._target_=own_code.CountsInItsLoss",
        "allow=[traced_constant]",
        "network.torso._target_=own_code.whole_torso",
        "train.env_steps=120",
    )
    settings.remove("agent.hidden=[16]")
    counter, widths = train_unsaved(base=settings).manifest().warnings
    assert counter.startswith("agent.calls changed while the update was traced")
    assert widths.startswith("agent.hidden has no effect")
    assert unbroken().manifest().warnings == []


def test_threads_may_read_constructors_at_the_same_time(monkeypatch):
    monkeypatch.syspath_prepend(".")
    for depth in range(4):
        source = "class Mine:\n    def __init__(self, size): ...\n" + "filler = [1, 2]\n" * 3000
        Path(f"threaded{depth}.py").write_text(source)

    def read(depth, left):
        return read(depth, left - 1) if left else signature(f"threaded{depth}.Mine", "agent")

    def give_way(phase, info):  # as a finaliser may, in the middle of parsing
        time.sleep(0.001)

    gc.callbacks.append(give_way)
    try:
        with ThreadPoolExecutor(4) as threads:
            found = list(threads.map(read, range(4), range(4)))
    finally:
        gc.callbacks.remove(give_way)
    assert [list(one.parameters) for one in found] == [["size"]] * 4
