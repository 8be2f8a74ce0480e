"""Every agent learns to repeat its observation, under XLA, as small networks do by default.

These are also the healthy runs, in which `rlhydra diagnose` must find nothing.
"""

import numpy as np
import pytest
from logged_data import write_npz
from shortcuts import train_unsaved
from support import AGENTS, BY_VALUES, OFFLINE, configure, fitted

from rlhydra.analysis.diagnosis import diagnosis
from rlhydra.analysis.results import read_results

LAYER_NORM = ("network.layer_norm=true", "network.activation=gelu")
WITH_RESIDUAL_BLOCKS = ("td3", "dqn", "ppo", "bc")  # each kind of head; the rest have LAYER_NORM


def logged_steps():
    """Of a policy that is right on average, and scores under 8."""
    rng = np.random.default_rng(0)
    shown = rng.uniform(-0.8, 0.8, (4001, 1))
    actions = np.clip(shown[:-1] + rng.normal(0, 0.3, (4000, 1)), -1, 1)
    return {
        "observations": shown[:-1],
        "next_observations": shown[1:],
        "actions": actions,
        "rewards": 1 - np.abs(actions - shown[:-1])[:, 0],
        "terminals": np.zeros(4000, bool),
        "timeouts": np.arange(4000) % 10 == 9,
    }


@pytest.mark.parametrize("name", AGENTS)
def test_it_learns_within_2000_steps(name):
    keys = configure(*fitted(name)).agent.arguments
    quick = {"gamma": 0.4, "initial_temperature": 0.05, "epsilon_steps": 1000, "target_period": 1}
    quick |= {"tau": 0.05, "behaviour_updates": 500} | {k: 2e-3 for k in keys if k.endswith("rate")}
    quick |= {key: "[32,32]" for key in keys if key.endswith("hidden")}
    quick |= {"initial_log_std": -1.5} | ({"alpha": 0.05} if name in ("brac", "cql") else {})
    if name == "xqc":  # its weights keep a norm of 1, so a large step never settles
        del quick["learning_rate"]
    settings = [f"agent.{key}={value}" for key, value in quick.items() if key in keys]
    if name == "pqn":  # about as many updates as the agents with replay make
        settings += ["buffer.epochs=40"]
    settings += [f"env.id=toy_envs:Identity{'ByChoice' * (name in BY_VALUES)}-v0"]
    settings += ["agent.batch_size=64", "eval.every=0", "eval.episodes=20"]
    if name in OFFLINE:
        settings += [f"dataset.path={write_npz(logged_steps())}", "train.updates=2000"]
    else:
        settings += ["train.env_steps=2000"]
    settings += ["network=residual"] if name in WITH_RESIDUAL_BLOCKS else LAYER_NORM
    run = train_unsaved(*fitted(name), *settings, "train.compiler=auto")
    assert run.config().train.compiler == "xla" and run.manifest().eval_return > 9
    [result] = read_results([run.path])
    found = diagnosis(result)
    assert not found.findings and found.all_clear.startswith("Nothing looks wrong")
