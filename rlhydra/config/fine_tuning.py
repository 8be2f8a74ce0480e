"""An offline agent that is given steps to collect drops the defaults that would prevent it."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from rlhydra import conf
from rlhydra.system.mappings import flatten


def going_online(values: dict[str, Any], typed: Collection[str]) -> None:
    """Changes composed `values`, except for the keys that the command line names."""
    flat = flatten(values)
    asked = flat.get("train.pretrain_updates") or flat.get("init.run")
    asked = asked or flat.get("dataset.share") is not None
    if not (asked and flat.get("agent.traits.regime") == "offline" and flat.get("train.env_steps")):
        return
    if "train.updates" in typed and flat.get("train.updates"):  # two budgets, which are refused
        return
    online = {
        "train.updates": None,
        "train.updates_per_step": flat.get("train.updates_per_step") or 1.0,
        "agent.actor_learning_rate_decay": False,  # as IQL's authors fine-tune
    }
    for key in (online.keys() & flat.keys()) - set(typed):
        section, name = key.split(".")
        values[section][name] = online[key]
    if flat.get("buffer.traits.regime") == "offline" and "buffer" not in typed:
        uniform = Path(conf.__file__).with_name("buffer") / "uniform.yaml"
        values["buffer"] = yaml.safe_load(uniform.read_bytes())
