"""Goes on with a stored run in plain Python, in a copy that is thrown away afterwards."""

import pdb
import shutil
import sys
from contextlib import chdir, nullcontext

from msgspec.structs import replace

from rlhydra.config.schema import Config, InProcess
from rlhydra.errors import ConfigError, DivergedError, RunDirectoryError
from rlhydra.launchers.children import users_folder
from rlhydra.launchers.roles.learner_process import run_here
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory


def asks_to_debug(config: Config) -> bool:
    """Whether it makes a run eager that was not so. Other rounding must not get into that run."""
    if not config.train.may_be_eager:
        return False
    if not (config.run_dir and (run := RunDirectory(config.run_dir)).exists()):
        if config.train.eager_from:
            raise ConfigError("train.eager_from: needs the run_dir of a run that has begun")
        return False
    stored = run.stored_values()["train"]
    becomes_eager = config.train.is_eager and stored["compiler"] != "eager"
    return becomes_eager or config.train.eager_from != stored["eager_from"]


def debug(config: Config) -> int:
    run = RunDirectory(str(config.run_dir))
    if run.failed_extension():
        attempt = run.config_to_resume().train
        how = {"compiler": config.train.compiler, "eager_from": config.train.eager_from}
        config = replace(config, train=replace(attempt, **how))
    if run.is_finished(config):
        raise RunDirectoryError(
            f"{run.path} has finished, so no update is left to step through. "
            "Raise its budget in this command, or begin a new run with train.compiler=eager."
        )
    copy = RunDirectory(run.debug_folder / "run")
    config = _in_this_process(config, copy)
    say(f"This works in a copy that is then removed, and changes nothing in {run.path}")
    with chdir(folder) if (folder := users_folder(run)) else nullcontext():
        try:
            shutil.rmtree(run.debug_folder, ignore_errors=True)  # which a kill has left
            copy.become_copy_of(run, config)
            return run_here(copy.config())
        except DivergedError as error:
            if sys.stdin and sys.stdin.isatty():
                say(
                    f"{error}\nThe debugger stands there. `up` leads to your code, and `q` ends it."
                )
                pdb.post_mortem((error.__context__ or error).__traceback__)
            raise
        finally:
            shutil.rmtree(run.debug_folder, ignore_errors=True)


def _in_this_process(config: Config, copy: RunDirectory) -> Config:
    """With all of its placement that the result depends on."""
    then, logging = RunDirectory(str(config.run_dir)).compute(), config.logging
    quiet = replace(logging, tensorboard=False, wandb=replace(logging.wandb, project=None))
    compute = InProcess(
        workers=then.workers, cores=None, strategy=then.strategy, replicas=then.replicas
    )
    return replace(config, run_dir=str(copy.path), compute=compute, logging=quiet)
