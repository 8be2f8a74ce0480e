"""A Minari dataset from a run's policy or replay buffer."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from rlhydra.backend.startup import start_tensorflow
from rlhydra.datasets.minari import Episode, describe, write_minari
from rlhydra.datasets.recipes import components
from rlhydra.envs.own_process import open_instance
from rlhydra.envs.probe import probe
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.policies.folders import copy_of_policy, weights_of
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import is_taken


def collect(
    run: RunDirectory,
    out: Path | None,
    policy: str,
    recipe: str,
    steps: int,
    seed: int,
    replay: bool,
) -> tuple[Path, list[float]]:
    """Returns the dataset's folder and its episodes' returns."""
    run.reach_users_modules()
    config, mixture = run.config(), components(recipe, steps)
    if config.env.absent:
        raise ConfigError(f"{run.path} has env=none, so there is nothing to collect from")
    label = "replay" if replay else re.sub(r"\W+", "_", recipe)
    out = (out or run.path / "datasets" / f"{label}-v0").absolute()
    if is_taken(out):
        raise ConfigError(f"--out: {out} is taken")
    source = "its replay buffer" if replay else f"its policy {policy}, by the recipe {recipe}"
    returns: list[float] = []
    with ExitStack() as stack:
        saved = None if replay else stack.enter_context(copy_of_policy(run.policy, policy))
        spaces = probe(config)
        if spaces.action.paths != ((),):
            raise ConfigError("collect: a dataset holds one array of actions, not a Dict or Tuple")
        instance = stack.enter_context(closing(open_instance(config.env, evaluation=False)))
        start_tensorflow(threads=1)
        from rlhydra.tools.demonstrations import played_episodes, replayed_episodes

        if saved:
            episodes = played_episodes(config, spaces, weights_of(saved), mixture, seed)
        else:
            stack.enter_context(run.lock.held())  # or the checkpoint might be pruned meanwhile
            if (checkpoint := Checkpoints(run.checkpoints).newest()) is None:
                raise RunDirectoryError(f"{run.path} has no checkpoint")
            episodes = replayed_episodes(run, spaces, checkpoint)
        description = f"From {config.agent.name} on {config.env.name}: {source}."
        episodes = _noting(episodes, returns, skipped_leaves=spaces.mask_is_apart)
        write_minari(out, _dataset_id(out.name), instance.call(describe), episodes, description)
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
