"""Brings a config that an earlier release stored up to today's keys.

A migration gives a missing key the value under which such runs were made, whatever today's default
is. It must leave a config that has the key as it is. Add new ones at the end.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any

Values = dict[str, Any]


def _no_wandb(values: Values) -> None:
    values["logging"].setdefault("wandb", {"project": None, "entity": None, "mode": "online"})


def _no_callbacks(values: Values) -> None:
    values.setdefault("callbacks", {})


def _agents_own_networks(values: Values) -> None:
    side: Values = {
        "kind": None,
        "activation": None,
        "layer_norm": None,
        "encoder": {},
        "torso": {},
    }
    common = {"kind": "mlp", "share_encoder": False}
    values.setdefault("network", side | common | {"actor": dict(side), "critic": dict(side)})


# Where today's default would change what a run of format 1 does: (default, that run's value).
_FORMAT_1 = {
    ("env", "plain_bytes"): (False, True),
    ("env", "action_masks"): (True, False),
    ("train", "compiler"): ("auto", "graph"),
    ("train", "collect_in_numpy"): (True, False),
    ("train", "reward_scale"): ("episode_range", 1.0),
    ("dataset", "discrete_actions"): (None, False),
    ("dataset", "episode_terminals"): (True, False),
}


def _first_readings_of_environments_and_datasets(values: Values) -> None:
    for (section, key), (_, then) in _FORMAT_1.items():
        values[section].setdefault(key, then)
    absent: Values = {"label": None, "train_wrappers": [], "eval_wrappers": []}
    values["env"] = absent | {"action_repeat": 1, "own_process": False} | values["env"]
    values["network"].setdefault("image_layout", None)


def _float32(values: Values) -> None:
    values["train"].setdefault("precision", "float32")


def _no_reward_shift(values: Values) -> None:
    values["train"].setdefault("reward_shift", 0.0)


def _no_dataset_beside_collecting(values: Values) -> None:
    values["train"].setdefault("pretrain_updates", 0)
    values["dataset"].setdefault("share", None)


def _from_nothing(values: Values) -> None:
    values.setdefault("init", {"run": None, "policy": "latest", "parts": None, "replay": False})


def _nothing_allowed_or_set(values: Values) -> None:
    values.setdefault("allow", [])
    values.setdefault("redact", {"also": [], "never": []})
    values.setdefault("env_set", {})
    values["dataset"].setdefault("timeouts_in_terminals", None)


def _one_prioritized_buffer(values: Values) -> None:
    if values["buffer"]["_target_"] == "rlhydra.buffers.proportional.PrioritizedBuffer":
        values["buffer"]["_target_"] = "rlhydra.buffers.prioritized.PrioritizedBuffer"


def _no_extras(values: Values) -> None:
    values["env"].setdefault("extras", [])


def _both_sides_see_all(values: Values) -> None:
    for side in ("actor", "critic"):
        values["network"][side].setdefault("observes", None)


# Keys that an agent's file gained after format 1: (default, that run's value). A file that derives
# from one has another name and class, so it is known by some of the keys that it always had.
_LATER_AGENT_KEYS: dict[tuple[str, ...], dict[str, tuple[Any, Any]]] = {
    ("reward_scale", "initial_temperature", "target_period"): {
        "critics": (2, 2),
        "critics_in_target": (2, 2),
        "actor_value": ("lowest", "lowest"),
        "entropy_in_target": (True, True),
        "policy_delay": (1, 1),
    },
    ("clip", "gae_lambda"): {"squash_mean": (False, False)},
    ("atoms", "value_bound"): {"actor_learning_rate": (None, None)},
    ("alpha", "target_noise"): {"exploration_noise": (0.1, 0.0)},
    ("expectile", "inverse_temperature"): {
        "actor_learning_rate_decay": (True, False),
        "first_form": (False, True),
    },
}


def later_agent_keys(agent: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    found = (keys for marks, keys in _LATER_AGENT_KEYS.items() if agent.keys() >= set(marks))
    return next(found, {})


def unchosen_agent_keys(agent: Mapping[str, Any]) -> set[str]:
    """Those that a class of the user's need not take, since it may be older than they are."""
    return {key for key, usual in later_agent_keys(agent).items() if agent.get(key, ...) in usual}


def add_later_agent_keys(values: Values) -> None:
    for key, (_, then) in later_agent_keys(values["agent"]).items():
        values["agent"].setdefault(key, then)


MIGRATIONS: list[Callable[[Values], None]] = [
    _no_wandb,
    _no_callbacks,
    _agents_own_networks,
    _first_readings_of_environments_and_datasets,
    _float32,
    add_later_agent_keys,
    _no_reward_shift,
    _no_dataset_beside_collecting,
    _from_nothing,
    _nothing_allowed_or_set,
    _one_prioritized_buffer,
    _no_extras,
    _both_sides_see_all,
]


def with_defaults_of_format_1(values: Values) -> Values:
    """For a newly composed config, so that the command that started such a run resumes it."""
    values = copy.deepcopy(values)
    own = {("agent", key): pair for key, pair in later_agent_keys(values["agent"]).items()}
    for (section, key), (today, then) in (_FORMAT_1 | own).items():
        if values[section].get(key) == today:
            values[section][key] = then
    return values


def migrated(values: Values) -> Values:
    values = copy.deepcopy(values)
    for migration in MIGRATIONS:
        migration(values)
    return values
