"""Hydra's own keys. Each either reaches our config, or is refused where it would do nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from rlhydra.errors import ConfigError
from rlhydra.redaction import secrets_in

UNSET_RUN_DIR = "."
_UNSET_SUBDIR = "${..job.num}"
_OF_SWEEPS = ("hydra.sweep.", "hydra.sweeper.", "hydra.launcher.")
_JOB_HOOKS = ("on_job_start", "on_job_end")
_IN_HYDRAS_JOB = (
    "Hydra does that around a job in its own process. Start the run from the command line with "
    "compute=local, or sweep with hydra/sweeper=basic."
)


def check_command(whole: DictConfig) -> None:
    """Of the training command, before Hydra makes a folder or writes a file."""
    hydra = whole.hydra
    _refuse_anywhere(hydra)
    if hydra.mode != RunMode.MULTIRUN:
        _refuse_keys_of_sweeps(hydra)
        _require_one_folder(whole, hydra.run.dir)
        return
    if _typed_keys(hydra, ["hydra.run.dir"]):
        raise ConfigError("hydra.run.dir: a sweep's folder is hydra.sweep.dir")
    is_ours = hydra.sweeper._target_.startswith("hydra_plugins.rlhydra_sweepers.")
    if is_ours and hydra.runtime.choices["hydra/launcher"] == "basic":
        return
    written = cast(dict[str, Any], OmegaConf.to_container(whole))
    values = {key: value for key, value in written.items() if key != "hydra"}
    if typed := [key for key, secret in secrets_in(values) if "${" not in secret]:
        raise ConfigError(
            f"{typed[0]}: Hydra's own sweepers and launchers would store this secret for anyone to "
            f"read. Give it as ${{oc.env:NAME}}; or if it is none, set redact.never=[{typed[0]}]"
        )
    record = Path(hydra.sweep.dir, "multirun.yaml")
    if not is_ours and record.exists() and not record.read_bytes().startswith(b"hydra:"):
        raise ConfigError(
            f"hydra.sweep.dir: Hydra would overwrite {record}, which it did not write"
        )


def take_keys(own: DictConfig, hydra: DictConfig) -> None:
    """Copies into a config its origin, and `hydra.job.env_set`, which every process needs."""
    written = cast(dict[str, Any], OmegaConf.to_container(hydra.job.env_set))
    with open_dict(own):
        own.origin = hydra.runtime.choices.origin
        own.env_set = {k: v for k, v in written.items() if k not in hydra.job.env_copy}


def take_run_dir(own: DictConfig, folder: str) -> None:
    """`folder` is `hydra.run.dir`, which is another name for `run_dir`."""
    _require_one_folder(own, folder)
    if folder != UNSET_RUN_DIR:
        own.run_dir = folder.replace("${", "\\${")


def refuse_keys_of_jobs(hydra: DictConfig, callbacks: Sequence[Any] = ()) -> None:
    """For runs in other processes than Hydra's. `callbacks` are Hydra's objects."""
    refuse_logging(hydra)
    if name := _callback_with(hydra, callbacks, _JOB_HOOKS):
        raise ConfigError(
            f"hydra.callbacks.{name}: it has on_job_start or on_job_end. {_IN_HYDRAS_JOB}"
        )


def refuse_logging(hydra: DictConfig) -> None:
    if hydra.job_logging.get("root") is not None:
        raise ConfigError(f"hydra/job_logging: {_IN_HYDRAS_JOB}")


def refuse_keys_of_the_command_line(hydra: DictConfig) -> None:
    """For a config that is only composed, as by rlhydra.run and rlhydra check."""
    _refuse_anywhere(hydra)
    _refuse_keys_of_sweeps(hydra)
    refuse_keys_of_jobs(hydra)
    for key in ("callbacks", "mode"):
        if _typed_keys(hydra, [f"hydra.{key}", f"hydra/{key}"]):
            raise ConfigError(f"hydra.{key}: only the training command runs Hydra's application")


def refuse_early_callbacks(hydra: DictConfig, key: str) -> None:
    """For a command that ends once it has submitted, unless `key` is changed."""
    if hydra.callbacks:
        raise ConfigError(
            f"hydra.callbacks.{next(iter(hydra.callbacks))}: it would hear of the end as soon as "
            f"the jobs are submitted. Set {key}, or use rlhydra's callbacks, which run there."
        )


def names_subdirs(hydra: DictConfig) -> bool:
    return cast(dict[str, Any], OmegaConf.to_container(hydra.sweep))["subdir"] != _UNSET_SUBDIR


def _refuse_anywhere(hydra: DictConfig) -> None:
    if hydra.job.chdir:
        raise ConfigError(
            "hydra.job.chdir: a run stays in the folder that it was started in, so that your "
            "relative paths hold when it is resumed. Its own folder is run_dir."
        )
    if hydra.output_subdir is not None:
        raise ConfigError(
            "hydra.output_subdir: Hydra would store secrets there for anyone to read. A run keeps "
            "its whole config in config.yaml instead."
        )
    if hydra.verbose and hydra.job_logging.get("root") is None:
        raise ConfigError("hydra.verbose: shows nothing unless you add hydra/job_logging=default")


def _refuse_keys_of_sweeps(hydra: DictConfig) -> None:
    for group, default in (("hydra/launcher", "basic"), ("hydra/sweeper", "grid")):
        if hydra.runtime.choices[group] != default:
            raise ConfigError(f"{group}: Hydra ignores it unless you add -m")
    if typed := _typed_keys(hydra, _OF_SWEEPS):
        raise ConfigError(f"{typed[0]}: Hydra ignores it unless you add -m")


def _require_one_folder(own: DictConfig, folder: str) -> None:
    if folder == UNSET_RUN_DIR or OmegaConf.is_interpolation(own, "run_dir"):
        return  # which may refer to Hydra's folder before there is one; the run then takes that
    if own.run_dir is not None and Path(str(own.run_dir)).resolve() != Path(folder).resolve():
        raise ConfigError(f"hydra.run.dir={folder} and run_dir={own.run_dir} differ; set one")


def _callback_with(hydra: DictConfig, callbacks: Sequence[Any], hooks: Sequence[str]) -> str | None:
    from hydra.experimental.callback import Callback

    for name, callback in zip(hydra.callbacks, callbacks, strict=False):
        kind = type(callback)
        if any(getattr(kind, hook, None) not in (None, getattr(Callback, hook)) for hook in hooks):
            return str(name)
    return None


def _typed_keys(hydra: DictConfig, beginnings: Sequence[str]) -> list[str]:
    texts = cast(list[str], OmegaConf.to_container(hydra.overrides.hydra))
    keys = (text.partition("=")[0].lstrip("+~") for text in texts)
    return [key for key in keys if key.startswith(tuple(beginnings))]
