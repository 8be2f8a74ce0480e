"""The edge to Hydra: overrides in, a typed config or one short error out."""

import re
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import compose, initialize_config_module
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from rlhydra import conf
from rlhydra.backend.hydra_patches import (
    add_config_dir,
    choose_hydras_files,
    invisible_cause,
    let_our_files_give_way,
    mend_hydras_reader,
)
from rlhydra.config.as_written import check_typed_keys, with_inherited_schedules
from rlhydra.config.fine_tuning import going_online
from rlhydra.config.former_defaults import with_former_defaults
from rlhydra.config.hydra_keys import refuse_keys_of_the_command_line, take_keys, take_run_dir
from rlhydra.config.limits import check_limits
from rlhydra.config.migrations import add_later_agent_keys, with_defaults_of_format_1
from rlhydra.config.parsing import flatten, parse, unknown_key
from rlhydra.config.precedence import added_after_format_1
from rlhydra.config.resolvers import register_resolvers
from rlhydra.config.schema import Config
from rlhydra.config.secret_references import resolved
from rlhydra.config.tuning import with_fitting_tuning
from rlhydra.errors import ConfigError
from rlhydra.redaction import masked_override
from rlhydra.system.files import Location

CONFIG_MODULE = conf.__name__
COMPOSITION_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)
_NO_PACKAGE_LINE = "experiment: its file must begin with the line # @package _global_"
_COMPOSING = threading.Lock()
_OPEN_MAPPINGS = (
    "callbacks.",
    *(
        f"network.{side}{part}."
        for side in ("", "actor.", "critic.")
        for part in ("encoder", "torso")
    ),
    "train.schedules.",
    "env.curriculum.",
    "env.info_metrics.",
    "env.kwargs.",
    "env.eval_kwargs.",
    "compute.sbatch.",
    "hydra.job.env_set.",
    "hydra.sweeper.controller.sbatch.",
    "compute.worker_job.sbatch.",
)


register_resolvers()
mend_hydras_reader(CONFIG_MODULE)
let_our_files_give_way(CONFIG_MODULE, added_after_format_1)
choose_hydras_files(CONFIG_MODULE, with_fitting_tuning)


def compose_config(overrides: Sequence[str], config_dir: Location | None = None) -> Config:
    """The config that `python -m rlhydra.train` makes of these overrides for a new run."""
    with composing(overrides, config_dir) as compose_again:
        return from_hydra(compose_again(), overrides)


def composed_values(overrides: Sequence[str]) -> dict[str, Any]:
    with composing(overrides) as compose_again:
        return _resolved(compose_again())


@contextmanager
def composing(
    overrides: Sequence[str], config_dir: Location | None = None
) -> Iterator[Callable[[], DictConfig]]:
    """Yields a function that composes them, in a Hydra of our own.

    Hydra keeps its state in singletons, which another thread or the caller's own app may be using.
    """
    kinds: tuple[type, ...] = (GlobalHydra, JobRuntime, VersionBase)
    with _COMPOSING:
        theirs = {k: Singleton._instances.pop(k) for k in kinds if k in Singleton._instances}
        try:
            with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
                loader = GlobalHydra.instance().config_loader()
                if config_dir is not None:
                    add_config_dir(loader, Path(config_dir).expanduser().absolute())
                check_choices(loader, overrides)
                yield lambda: _composed(overrides)
        except COMPOSITION_ERRORS as error:
            raise explain(error) from None
        finally:
            for kind in kinds:
                Singleton._instances.pop(kind, None)
            Singleton._instances.update(theirs)


def _composed(overrides: Sequence[str]) -> DictConfig:
    whole = compose("config", allow_new_keys(overrides), return_hydra_config=True)
    refuse_keys_of_the_command_line(whole.hydra)
    take_keys(whole, whole.hydra)
    take_run_dir(whole, whole.hydra.run.dir)
    return _without_hydra(whole)


def _without_hydra(whole: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])


def require_overrides(overrides: Sequence[str], taker: str) -> None:
    if isinstance(overrides, str) or not all(isinstance(text, str) for text in overrides):
        raise ConfigError(f'{taker} takes a list of overrides, such as ["agent=sac", "seed=1"]')
    if flags := [text for text in overrides if text.startswith("-")]:
        raise ConfigError(f"{flags[0]}: {taker} takes only overrides, as for one run")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def allow_new_keys(overrides: Sequence[str]) -> list[str]:
    """Spares users Hydra's `+` in mappings whose keys are theirs to choose."""
    return [f"++{text}" if text.startswith(_OPEN_MAPPINGS) else text for text in overrides]


def from_hydra(
    composed: DictConfig, overrides: Sequence[str], format_1: bool = False, former: bool = False
) -> Config:
    """The flags are for the command of a run that began in format 1, or under former defaults."""
    typed = list(map(key_of, overrides))
    values = _resolved(with_former_defaults(composed, typed) if former else composed)
    if isinstance(values.get("agent"), dict):
        add_later_agent_keys(values)  # to a user's copy of an agent's file, as to its stored runs
    going_online(values, typed)
    try:
        config = parse(with_defaults_of_format_1(values) if format_1 else values)
        check_limits(config)
        if not former:
            config = with_inherited_schedules(config, composed)
            check_typed_keys(config, overrides)
    except ConfigError as error:
        raise _naming_the_typed_key(error, composed) from None
    return config


def _naming_the_typed_key(error: ConfigError, composed: DictConfig) -> ConfigError:
    """A key may only copy its bad value, as train.num_envs copies compute.workers."""
    if not (found := re.fullmatch(r"(?s)([\w.]+)(=\S*: .*)", str(error))):
        return error
    written = flatten(cast(dict[str, Any], OmegaConf.to_container(composed))).get(found[1])
    if not (source := re.fullmatch(r"\$\{(\.?)([\w.]+)\}", str(written))):
        return error
    section = found[1].rpartition(".")[0] + "." if source[1] else ""
    return ConfigError(section + source[2] + found[2])


def _resolved(composed: DictConfig) -> dict[str, Any]:
    if "experiment" in composed:
        raise ConfigError(_NO_PACKAGE_LINE)
    return resolved(_without_hydra(composed) if "hydra" in composed else composed)


def explain(error: Exception) -> ConfigError:
    """One of `COMPOSITION_ERRORS` in a line or two."""
    text = str(error).strip()
    first_line = text.partition("\n")[0]
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return _unknown_choice(group, choice, error.options)
    if isinstance(error, OverrideParseException):
        return _unreadable(error.override, first_line)
    if isinstance(error, MissingMandatoryValue):
        return ConfigError(f"{error.full_key}: needs a value")
    if isinstance(error, OmegaConfBaseException):
        is_named = not error.full_key or first_line.startswith(f"{error.full_key}: ")
        return ConfigError(first_line if is_named else f"{error.full_key}: {first_line}")
    if isinstance(error, yaml.MarkedYAMLError):
        return ConfigError(text + invisible_cause(error))
    if "@experiment." in first_line:
        return ConfigError(_NO_PACKAGE_LINE)
    if misspelt := re.match(r"Could not override '(.+?)'\.", text):
        parent = getattr(error.__cause__, "parent_node", None)
        prefix = "".join(misspelt[1].rpartition(".")[:2])
        siblings = flatten(dict.fromkeys(parent or ()), prefix)
        return unknown_key(misspelt[1], siblings)
    text = re.sub(r"[\w.]+=\S+", lambda word: masked_override(word[0]), text)
    return ConfigError(text.partition("\n\nConfig search path")[0])


def check_choices(loader: ConfigLoader, overrides: Sequence[str]) -> None:
    """Refuses the two cases in which Hydra would ignore a user's file in silence."""
    for key, _, choice in (text.partition("=") for text in overrides):
        # The group is optional, so a misspelt choice would count as none.
        if key == "tuned" and choice not in (options := loader.get_group_options("tuned")):
            raise _unknown_choice(key, choice, options)
    built_in = Path(conf.__file__).parent
    for source in loader.get_sources():
        if source.scheme() == "file" and Path(source.path).resolve() != built_in.resolve():
            for name in (path.relative_to(built_in) for path in built_in.glob("*/*.yaml")):
                if not added_after_format_1(name.as_posix()) and Path(source.path, name).exists():
                    raise ConfigError(
                        f"{Path(source.path, name)} has the name of a built-in config, "
                        "which would win; rename it"
                    )


def _unknown_choice(group: str, choice: str, options: Sequence[str]) -> ConfigError:
    return ConfigError(f"{group}={choice}: no such choice; there are {', '.join(options)}")


def _unreadable(override: str, cause: str) -> ConfigError:
    override, typed = masked_override(override), override
    cause = cause if override == typed else "it has a character that Hydra reads as syntax"
    key, _, value = override.removeprefix("++").partition("=")
    message = f"{override}: not a valid override ({cause})"
    if value and value[0] not in "[{'\"":
        quoted = shlex.quote(f'{key}="{value}"')
        message += f". If the value is text, quote it for Hydra and for the shell: {quoted}"
    return ConfigError(message)
