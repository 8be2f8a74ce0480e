"""The winner of a search or a population, as an experiment's file."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import yaml

from rlhydra.config.changes import is_free
from rlhydra.config.composition import key_of
from rlhydra.config.parsing import to_plain
from rlhydra.launchers.sweeps.planning import Planner
from rlhydra.system.files import write_text


def write_experiment(
    planner: Planner, overrides: Sequence[str], comment: str, kept: Collection[str] = ()
) -> Path:
    """Writes experiment/best.yaml, without seed and placement unless `kept`."""
    resolved = to_plain(planner.compose(overrides))
    defaults: list[str | dict[str, str]] = ["_self_"]
    values: dict[str, Any] = {}
    for text in overrides:
        key, choice = key_of(text), text.partition("=")[2]
        if (key not in kept and (key == "seed" or is_free(key))) or text.startswith("~"):
            continue
        if key == "experiment":
            defaults.insert(0, choice)
        elif planner.chooses_group(text):
            defaults.append({key if text.startswith("+") else f"override /{key}": choice})
        else:
            _copy_value(resolved, values, key.split("."))
    body = yaml.safe_dump({"defaults": defaults, **values}, sort_keys=False, allow_unicode=True)
    path = planner.path / "experiment" / "best.yaml"
    path.parent.mkdir(exist_ok=True)
    write_text(path, f"# @package _global_\n# {comment}\n" + body.replace("${", "\\${"))
    return path


def _copy_value(source: dict[str, Any], target: dict[str, Any], path: list[str]) -> None:
    name, *rest = path
    if rest and isinstance(source[name], dict):
        _copy_value(source[name], target.setdefault(name, {}), rest)
    else:  # a list is copied whole, also where one item was set
        target[name] = source[name]
