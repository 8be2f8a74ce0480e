"""The edge to Hydra: overrides in, a typed config or one short error out."""

import functools
import re
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import msgspec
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
    Lister,
    add_config_dir,
    choose_hydras_files,
    invisible_cause,
    let_our_files_give_way,
    mend_hydras_reader,
)
from rlhydra.config.as_written import check_typed_keys, inherit_schedules
from rlhydra.config.fine_tuning import going_online
from rlhydra.config.hydra_keys import refuse_keys_of_the_command_line, take_keys, take_run_dir
from rlhydra.config.limits import check_limits
from rlhydra.config.parsing import parse, unknown_key
from rlhydra.config.resolvers import register_resolvers
from rlhydra.config.schema import Config, Origin
from rlhydra.config.secret_references import resolved
from rlhydra.config.stored_defaults import (
    StoredRun,
    continued,
    origin_of,
    with_typed_keys,
)
from rlhydra.config.tuning import with_fitting_tuning
from rlhydra.errors import ConfigError
from rlhydra.redaction import masked_override
from rlhydra.system.files import Location
from rlhydra.system.mappings import flatten

CONFIG_MODULE = conf.__name__
COMPOSITION_ERRORS = (HydraException, OmegaConfBaseException, yaml.YAMLError)
_NO_PACKAGE_LINE = "experiment: its file must begin with the line # @package _global_"
_COMPOSING = threading.Lock()
_OPEN_MAPPINGS = (
    "callbacks.",
    "intrinsic.",
    "network.augment.",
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


def _files(lister: Lister, repository: Any) -> Any:
    listed: Any = with_fitting_tuning(lister, repository)
    # Hydra copies these into hydra.runtime.choices.
    listed.overrides.known_choices["origin"] = origin_of(listed, repository)
    return listed


register_resolvers()
mend_hydras_reader(CONFIG_MODULE)
let_our_files_give_way(CONFIG_MODULE)
choose_hydras_files(CONFIG_MODULE, _files)


def compose_config(overrides: Sequence[str], config_dir: Location | None = None) -> Config:
    """The config that `python -m rlhydra.train` makes of these overrides for a new run."""
    with composing(overrides, config_dir) as composed:
        return from_hydra(composed, overrides)


def composed_values(overrides: Sequence[str]) -> dict[str, Any]:
    with composing(overrides) as composed:
        written = _written(composed)
        del written["origin"]
        return _values(written, ())


@contextmanager
def composing(overrides: Sequence[str], config_dir: Location | None = None) -> Iterator[DictConfig]:
    """Yields what they compose to, in a Hydra of our own that lasts meanwhile.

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
                yield _composed(overrides)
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
    return whole


def require_overrides(overrides: Sequence[str], taker: str) -> None:
    if isinstance(overrides, str) or not all(isinstance(text, str) for text in overrides):
        raise ConfigError(f'{taker} takes a list of overrides, such as ["agent=sac", "seed=1"]')
    if flags := [text for text in overrides if text.startswith("-")]:
        raise ConfigError(f"{flags[0]}: {taker} takes only overrides, as for one run")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def allow_new_keys(overrides: Sequence[str]) -> list[str]:
    """Spares users Hydra's `+` in mappings whose keys are theirs to choose."""
    return [
        f"++{text}" if text.replace("={", ".", 1).startswith(_OPEN_MAPPINGS) else text
        for text in overrides
    ]


def from_hydra(
    composed: DictConfig,
    overrides: Sequence[str],
    stored: Sequence[StoredRun] = (),
    resuming: bool = False,
) -> Config:
    """`stored` are the runs of its sweep; or else the one that it is `resuming`."""
    written, typed = _written(composed), list(map(key_of, overrides))
    origin = with_typed_keys(msgspec.convert(written.pop("origin"), Origin), overrides, written)
    resolve = functools.partial(_values, typed=typed)
    values, origin, earlier = continued(written, origin, stored, typed, resolve, resuming)
    old, new = flatten(earlier), flatten(values)
    try:
        check_limits(config := parse(values))
        check_typed_keys(config, [t for t in overrides if old.get(k := key_of(t)) != new.get(k)])
    except ConfigError as error:
        raise _naming_the_typed_key(error, written) from None
    return msgspec.structs.replace(config, origin=origin)


def _written(composed: DictConfig) -> dict[str, Any]:
    """With its interpolations."""
    if "experiment" in composed:
        raise ConfigError(_NO_PACKAGE_LINE)
    written = cast(dict[str, Any], OmegaConf.to_container(composed))
    return {key: value for key, value in written.items() if key != "hydra"}


def _values(written: dict[str, Any], typed: Sequence[str]) -> dict[str, Any]:
    going_online(values := resolved(written), typed)
    inherit_schedules(values, written)
    return values


def _naming_the_typed_key(error: ConfigError, written: dict[str, Any]) -> ConfigError:
    """A key may only copy its bad value, as train.num_envs copies compute.workers."""
    if not (found := re.fullmatch(r"(?s)([\w.]+)(=\S*: .*)", str(error))):
        return error
    if not (source := re.fullmatch(r"\$\{(\.?)([\w.]+)\}", str(flatten(written).get(found[1])))):
        return error
    section = found[1].rpartition(".")[0] + "." if source[1] else ""
    return ConfigError(section + source[2] + found[2])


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
    if nested := re.match(r"In '(.+?)': Could not override '(\w+)@\w+\.\2'", text):
        file, group = nested.groups()
        return ConfigError(f"{file}: write it as override /{group}@_global_.{group}: NAME")
    if misspelt := re.match(r"Could not override '(.+?)'\.", text):
        parent = getattr(error.__cause__, "parent_node", None)
        prefix = "".join(misspelt[1].rpartition(".")[:2])
        siblings = flatten(dict.fromkeys(parent or ()), prefix)
        return unknown_key(misspelt[1], siblings)
    text = re.sub(r"[\w.]+=\S+", lambda word: masked_override(word[0]), text)
    return ConfigError(text.partition("\n\nConfig search path")[0])


def check_choices(loader: ConfigLoader, overrides: Sequence[str]) -> None:
    """The group `tuned` is optional, so Hydra would take a misspelt choice for none."""
    for key, _, choice in (text.partition("=") for text in overrides):
        if key == "tuned" and choice not in (options := loader.get_group_options("tuned")):
            raise _unknown_choice(key, choice, options)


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
