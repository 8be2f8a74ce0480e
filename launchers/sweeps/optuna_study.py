"""An Optuna study in the sweep directory."""

from pathlib import Path
from typing import Annotated

import optuna
from msgspec import Meta
from optuna.storages.journal import JournalFileBackend, JournalStorage

from rlhydra.config.schema import Section
from rlhydra.config.types import Count, PositiveInt, Text
from rlhydra.launchers.sweeps.planning import Planner

_JOURNAL = "study.log"  # which, unlike SQLite, is safe on NFS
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
    score: Text


def open_study(planner: Planner, settings: SearchSettings) -> optuna.Study:
    """The caller holds the sweep's launch lock, so is the study's only writer."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = planner.path / _JOURNAL
    _clear_up_after_a_kill(journal)
    study = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal))),
        study_name="rlhydra",
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(settings.startup_trials, settings.warmup_evaluations),
        load_if_exists=True,
    )
    if "question" not in study.user_attrs:
        study.set_user_attr("question", _question(planner, settings))
    planner.require_same("search", study.user_attrs["question"], _question(planner, settings))
    return study


def require_same_search(planner: Planner, settings: SearchSettings) -> None:
    """It only reads, so that a refused command changes nothing."""
    if (journal := planner.path / _JOURNAL).exists():
        storage = JournalStorage(JournalFileBackend(str(journal)))
        for study in storage.get_all_studies():
            question = _question(planner, settings)
            planner.require_same("search", study.user_attrs.get("question", question), question)


def _question(planner: Planner, settings: SearchSettings) -> list[str]:
    score = {} if settings.score == "final" else {"score": settings.score}
    return planner.question({"seeds": settings.seeds, "metric": settings.metric, **score})


def _clear_up_after_a_kill(journal: Path) -> None:
    journal.with_name(f"{journal.name}.lock").unlink(missing_ok=True)
    if journal.exists():
        with journal.open("rb+") as file:
            file.truncate(file.read().rfind(b"\n") + 1)
