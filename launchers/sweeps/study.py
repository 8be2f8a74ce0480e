"""An Optuna study in the sweep directory, and the files that present its result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import optuna
import yaml
from msgspec import Meta
from optuna.storages.journal import JournalFileBackend, JournalStorage

from rlhydra.config.changes import is_free
from rlhydra.config.composition import key_of
from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Section
from rlhydra.config.types import Count, PositiveInt, Text
from rlhydra.errors import ConfigError
from rlhydra.launchers.sweeps.planning import Planner
from rlhydra.system.files import write_text

_AtOnce = Annotated[int, Meta(ge=1, le=1000)]  # each is a run to compose before any starts


class SearchSettings(Section, frozen=True):
    trials: PositiveInt
    parallel: _AtOnce
    seeds: _AtOnce
    metric: Text
    startup_trials: Count
    warmup_evaluations: Count
    finalists: PositiveInt
    final_seeds: _AtOnce


def open_study(planner: Planner, settings: SearchSettings) -> optuna.Study:
    """The caller holds the sweep's launch lock, so is the study's only writer."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = planner.path / "study.log"  # a journal, unlike SQLite, is safe on NFS
    _clear_up_after_a_kill(journal)
    study = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal))),
        study_name="rlhydra",
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(settings.startup_trials, settings.warmup_evaluations),
        load_if_exists=True,
    )
    question = {str(o.input_line) for o in planner.overrides if not is_free(o.key_or_group)}
    question |= {f"hydra.sweeper.{key}={getattr(settings, key)}" for key in ("seeds", "metric")}
    if "question" not in study.user_attrs:
        study.set_user_attr("question", sorted(question))
    if changed := question ^ set(study.user_attrs["question"]):
        raise ConfigError(
            f"{planner.path} holds another search; these differ: {' '.join(sorted(changed))}"
        )
    return study


def write_experiment(planner: Planner, overrides: Sequence[str], comment: str) -> Path:
    """Writes what the overrides set as experiment/best.yaml, without seed and placement."""
    resolved = to_plain(planner.compose(overrides))
    defaults: list[str | dict[str, str]] = ["_self_"]
    values: dict[str, Any] = {}
    for text in overrides:
        key, choice = key_of(text), text.partition("=")[2]
        if key == "seed" or is_free(key) or text.startswith("~"):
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


def _clear_up_after_a_kill(journal: Path) -> None:
    journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
    if journal.exists():
        with journal.open("rb+") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
