"""A Minari dataset from a run's policy or replay buffer, or from a Python function."""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.schema import Config
from rlhydra.datasets.minari import Episode, describe, write_minari
from rlhydra.datasets.origin import origin_of
from rlhydra.datasets.recipes import mixture_parts
from rlhydra.envs.opening import open_instance
from rlhydra.envs.probe import probe
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.policies.folders import copy_of_policy, weights_of
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.code_changes import take_working_copy
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.outputs import output_folder, require_empty


def collect(
    source: RunDirectory | Config,
    out: Path | None,
    policy: str,
    recipe: str,
    steps: int,
    seed: int,
    replay: bool,
    function: str | None = None,
    episodes: int | None = None,
) -> tuple[Path, list[float]]:
    """Returns the dataset's folder and its episodes' returns. A config serves a `function` only."""
    run = source if isinstance(source, RunDirectory) else None
    if run:
        take_working_copy(run)
    config = source.config() if isinstance(source, RunDirectory) else source
    mixture = mixture_parts(recipe, steps)
    if config.env.absent:
        raise ConfigError("collect: with env=none there is nothing to collect from")
    if episodes and len(mixture) > 1:
        raise ConfigError("--episodes: a mixture is shared out by steps; use --steps")
    if function and (replay or policy != "latest"):
        raise ConfigError("--function: takes the place of --policy and --replay")
    label = "replay" if replay else re.sub(r"\W+", "_", function or recipe)
    out = (out or (run.path if run else Path()) / "datasets" / f"{label}-v0").absolute()
    require_empty(out, "--out")
    returns: list[float] = []
    with ExitStack() as stack:
        saved = None
        if run and not (replay or function):
            saved = stack.enter_context(copy_of_policy(run.policy, policy))
        spaces = probe(config)
        if spaces.agents:
            raise ConfigError(
                f"collect: a dataset is of one agent, and {config.env.name} has several"
            )
        if spaces.action.paths != ((),):
            raise ConfigError("collect: a dataset holds one array of actions, not a Dict or Tuple")
        instance = stack.enter_context(closing(open_instance(config.env, evaluation=False)))
        start_tensorflow(threads=1)
        from rlhydra.tools import demonstrations

        origin = f"{config.agent.name} on {config.env.name}"
        if function:
            script = demonstrations.Script(function, spaces, seed)
            made = demonstrations.played_episodes(config, spaces, script, mixture, seed)
            origin = f"{function} on {config.env.name}, by the recipe {recipe}"
        elif saved:
            actor = demonstrations.trained_actor(config, spaces, weights_of(saved))
            made = demonstrations.played_episodes(config, spaces, actor, mixture, seed)
            origin += f": its policy {policy}, by the recipe {recipe}"
        else:
            assert run is not None
            if run.lock.is_held():  # its checkpoint might be pruned meanwhile
                raise RunDirectoryError(f"--replay: {run.path} is in use; stop it first")
            if (checkpoint := Checkpoints(run.checkpoints).newest()) is None:
                raise RunDirectoryError(f"{run.path} has no checkpoint")
            made = demonstrations.replayed_episodes(run, spaces, checkpoint)
            origin += ": its replay buffer"
        made = _noting(itertools.islice(made, episodes), returns, spaces.mask_is_apart)
        env, [made_by] = describe(instance), origin_of(instance, config.env).recipes
        sources = [run.manifest_file, run.checkpoints if replay else run.policy] if run else []
        with output_folder(out, "--out", sources) as folder:
            name, description = _dataset_id(out.name), f"From {origin}."
            write_minari(folder, name, env, made_by, made, description, config.redact)
    return out, returns


def _dataset_id(name: str) -> str:
    name = re.sub(r"[^\w-]+", "_", name)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


def _noting(
    episodes: Iterable[Episode], returns: list[float], skipped_leaves: int
) -> Iterator[Episode]:
    """A mask that is no part of the observation is left out."""
    for episode in episodes:
        returns.append(float(episode.reward.sum()))
        yield episode._replace(observation=episode.observation[skipped_leaves:])
