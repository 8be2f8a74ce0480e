"""Brings a config that an earlier release stored up to today's keys.

A migration gives a missing key the value under which such runs were made, whatever today's default
is. It must leave a config that has the key as it is. Add new ones at the end.
"""

import copy
from collections.abc import Callable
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
    ("dataset", "discrete_actions"): (None, False),
    ("dataset", "episode_terminals"): (True, False),
    ("buffer", "_target_"): (
        "rlhydra.buffers.proportional.PrioritizedBuffer",
        "rlhydra.buffers.prioritized.PrioritizedBuffer",
    ),
}


def _first_readings_of_environments_and_datasets(values: Values) -> None:
    for (section, key), (_, then) in _FORMAT_1.items():
        values[section].setdefault(key, then)
    absent: Values = {"label": None, "train_wrappers": [], "eval_wrappers": []}
    values["env"] = absent | {"action_repeat": 1, "own_process": False} | values["env"]
    values["network"].setdefault("image_layout", None)


def _float32(values: Values) -> None:
    values["train"].setdefault("precision", "float32")


MIGRATIONS: list[Callable[[Values], None]] = [
    _no_wandb,
    _no_callbacks,
    _agents_own_networks,
    _first_readings_of_environments_and_datasets,
    _float32,
]


def with_defaults_of_format_1(values: Values) -> Values:
    """For a newly composed config, so that the command that started such a run resumes it."""
    values = copy.deepcopy(values)
    for (section, key), (today, then) in _FORMAT_1.items():
        if values[section].get(key) == today:
            values[section][key] = then
    return values


def migrated(values: Values) -> Values:
    values = copy.deepcopy(values)
    for migration in MIGRATIONS:
        migration(values)
    return values
