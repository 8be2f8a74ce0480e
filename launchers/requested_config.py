"""The config that a command asks for, which depends on when its run began."""

from collections.abc import Callable, Sequence
from pathlib import Path

from omegaconf import DictConfig

from rlhydra.config.composition import composing, from_hydra
from rlhydra.config.schema import Config
from rlhydra.config.tuning import tuned_by_name
from rlhydra.runs.sweep import began_in_format_1, has_former_defaults
from rlhydra.system.files import Location


def requested_config(overrides: Sequence[str], config_dir: Location | None = None) -> Config:
    with composing(overrides, config_dir) as compose:
        return with_original_defaults(compose(), compose, overrides)


def with_original_defaults(
    composed: DictConfig, compose_again: Callable[[], DictConfig], overrides: Sequence[str]
) -> Config:
    """The command that started a stored run resumes it, with the values that it got then."""
    path = Path(composed.run_dir) if isinstance(composed.run_dir, str) else None
    if path and began_in_format_1(path):
        with tuned_by_name():
            return from_hydra(compose_again(), overrides, format_1=True, former=True)
    return from_hydra(composed, overrides, former=bool(path and has_former_defaults(path)))
