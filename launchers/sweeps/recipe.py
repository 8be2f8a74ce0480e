"""The winner of a search or a population, as an experiment's file that needs no other."""

import re
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from rlhydra.config.composition import compose_config, key_of
from rlhydra.config.parsing import to_plain
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.launchers.sweeps.planning import Planner
from rlhydra.redaction import REFERENCE, masked, masked_override, shareable
from rlhydra.system.mappings import flatten
from rlhydra.system.outputs import set_aside, write_files

_FILE = Path("experiment", "best.yaml")
_GROUPS = ("buffer", "network", "agent", "env")
_PLACEMENT = ("run_dir.", "compute.", "env_set.CUDA_VISIBLE_DEVICES.")
Values = dict[str, Any]


def write_experiment(
    planner: Planner, overrides: Sequence[str], comment: str, with_seed: bool = False
) -> Path:
    """Writes experiment/best.yaml, without placement, once it has proved to give that config."""
    winner = to_plain(planner.compose(overrides))
    left_out = _PLACEMENT if with_seed else (*_PLACEMENT, "seed.")
    for draft in _drafts(planner, overrides, left_out):
        with suppress(ConfigError):  # it names one of the user's files
            # Such as what the user's tuned values set, or what follows from the placement.
            for key in sorted(_wrong_keys(draft, winner) & flatten(winner).keys()):
                _copy_value(_as_literal(winner), draft, key.split("."))
            if not _wrong_keys(draft, winner):
                return _write(planner.path, _as_text(shareable(draft), comment).encode())
    command = shlex.join(map(masked_override, overrides))
    raise RlhydraError(f"{comment}\nNo experiment's file gives its config, which is: {command}")


def how_to_use(planner: Planner) -> str:
    return shlex.join(["--config-dir", str(planner.path), f"experiment={_FILE.stem}"])


def _drafts(
    planner: Planner, overrides: Sequence[str], left_out: tuple[str, ...]
) -> Iterator[Values]:
    """First the command's choices and values, and then the whole config.

    Only the second can lack a key that a choice has, or do without the user's config folder. Both
    keep interpolations, so that what followed the seed still does.
    """
    composed = planner.context.config_loader.load_sweep_config(planner.master, list(overrides))
    written: Any = OmegaConf.to_container(composed)
    del written["hydra"]
    short: Values = {"defaults": ["_self_"]}
    for text in overrides:
        key, choice = key_of(text), text.partition("=")[2]
        if f"{key}.".startswith(left_out) or text.startswith("~"):
            continue
        if key == "experiment":
            short["defaults"].insert(0, choice)
        elif planner.chooses_group(text):
            short["defaults"].append({key if text.startswith("+") else f"override /{key}": choice})
        else:
            _copy_value(written, short, key.split("."))
    yield short
    no_choices = [{f"override /{group}": None} for group in _GROUPS]
    whole = {key: value for key, value in written.items() if f"{key}." not in left_out}
    yield {"defaults": ["_self_", *no_choices, {"override /tuned": "none"}], **whole}


def _wrong_keys(draft: Values, winner: Values) -> set[str]:
    """In which the draft, on the winner's seed, gives another run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, _FILE).parent.mkdir()
        Path(folder, _FILE).write_text(_as_text(masked(draft), ""), "utf-8")
        config = compose_config([f"experiment={_FILE.stem}", f"seed={winner['seed']}"], folder)
    ours, theirs = flatten(masked(to_plain(config))), flatten(masked(winner))
    return {
        key
        for key in ours.keys() | theirs.keys()
        if (key == "compute.workers" or not f"{key}.".startswith(_PLACEMENT))
        and repr(ours.get(key, ...)) != repr(theirs.get(key, ...))
    }


def _write(sweep: Path, content: bytes) -> Path:
    path = sweep / _FILE
    if not (path.is_file() and path.read_bytes() == content):
        set_aside(path)
        write_files(path.parent, {path.name: content}, "hydra.sweep.dir", [sweep / "sweep.json"])
    return path


def _as_text(draft: Values, comment: str) -> str:
    values = dict(draft)
    if variables := values.pop("env_set", None):
        values["hydra"] = {"job": {"env_set": variables}}
    body = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
    return f"# @package _global_\n# {comment}\n{body}"


def _as_literal(value: Any) -> Any:
    """So that no text in it is taken for an interpolation, but for a secret's reference."""
    if isinstance(value, dict):
        return {key: _as_literal(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_literal, value))
    if isinstance(value, str):
        return re.sub(rf"(?!{REFERENCE.pattern})\$\{{", r"\\${", value)
    return value


def _copy_value(source: Values, target: Values, path: list[str]) -> None:
    name, *rest = path
    if rest and isinstance(source[name], dict):
        _copy_value(source[name], target.setdefault(name, {}), rest)
    else:  # a list is copied whole, also where one item was set
        target[name] = source[name]
