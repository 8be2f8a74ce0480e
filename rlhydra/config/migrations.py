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


MIGRATIONS: list[Callable[[Values], None]] = [_no_wandb, _no_callbacks, _agents_own_networks]


def migrated(values: Values) -> Values:
    values = copy.deepcopy(values)
    for migration in MIGRATIONS:
        migration(values)
    return values
