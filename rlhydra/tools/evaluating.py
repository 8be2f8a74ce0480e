"""A saved policy's scores on episodes that its run has never seen, and a video of them."""

import itertools
import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlhydra.analysis import statistics
from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.env_overrides import with_env_overrides
from rlhydra.config.schema import Config
from rlhydra.envs.batch import EnvBatch, Instances
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import without_equal_raw_returns
from rlhydra.envs.probe import require_effective_time_limits
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.video import Video, naming_render_modes, prepare_video, recording
from rlhydra.errors import ConfigError
from rlhydra.policies.folders import copy_of_policy, describe_policy
from rlhydra.policies.loading import load_policy
from rlhydra.runs.code_changes import take_working_copy
from rlhydra.runs.directory import RunDirectory
from rlhydra.seeding import evaluation_episode_seed, fresh_episode_seed
from rlhydra.workers.play import Decision, State, play

log = logging.getLogger(__name__)


def evaluate(
    run: RunDirectory,
    overrides: Sequence[str],
    policy: str,
    episodes: int | None,
    seed: int,
    video: Path | None,
) -> dict[str, Any]:
    """The object that `rlhydra evaluate --json` prints."""
    changes = take_working_copy(run)
    if video:
        prepare_video(video)
    config = with_env_overrides(run.stored_values(), overrides)
    if config.env.absent:
        raise ConfigError(f"{run.path} has env=none; name an environment with env.id=ID")
    if any("wrappers" in text.partition("=")[0] for text in overrides):
        require_effective_time_limits(config.env)
    seeds = _fresh_seeds(config, seed, episodes or config.eval.episodes)
    facts = {"run": str(run.path), "policy": policy, "env": config.env.name}
    with copy_of_policy(run.policy, policy) as folder:
        description = describe_policy(folder)
        if video:
            played = _filmed(config, folder, seeds, Video(video, [run.manifest_file, run.policy]))
        else:
            played = _episodes(config, folder, seeds)
    facts |= {key: description[key] for key in ("env_steps", "updates")}
    returns = [episode["return"] for episode in played]
    mean, low, high = (
        x if x is None else float(x) for x in statistics.mean(np.array(returns, float))
    )
    scores = {"mean": mean, "ci_low": low, "ci_high": high, "episodes": played}
    return facts | scores | {"video": video and str(video), "changed_code": changes.versions}


def _fresh_seeds(config: Config, seed: int, count: int) -> list[int]:
    """The same for every run, so that runs are compared on equal episodes."""
    used = {evaluation_episode_seed(config.seed, index) for index in range(config.eval.episodes)}
    drawn = (fresh_episode_seed(seed, index) for index in itertools.count())
    return list(itertools.islice((fresh for fresh in drawn if fresh not in used), count))


def _filmed(config: Config, folder: Path, seeds: list[int], video: Video) -> list[dict[str, Any]]:
    """Rendering can disturb an environment, so the scores are those of a second play without it."""
    rendering = replace(config.env, kwargs=config.env.kwargs | {"render_mode": "rgb_array"})
    shown = _episodes(replace(config, env=rendering), folder, seeds, video)
    if not config.env.replayable:
        return shown
    played = _episodes(config, folder, seeds)
    if [episode["return"] for episode in shown] != [episode["return"] for episode in played]:
        log.warning("The episodes in the video went otherwise than those that are scored.")
    return played


def _episodes(
    config: Config, folder: Path, seeds: list[int], video: Video | None = None
) -> list[dict[str, Any]]:
    start_tensorflow(threads=1)
    policy = load_policy(folder)
    spaces = policy.spaces

    def decide(envs: EnvBatch, state: State) -> Decision:
        action: Any = [policy.act(spaces.nest([leaf[0] for leaf in envs.observation]))]
        return Decision(action, action, state, {})

    with ExitStack() as stack:
        envs = stack.enter_context(closing(Instances(config, spaces, evaluation=True)))
        with naming_render_modes(config.env) if video else nullcontext():
            envs.open(1)
        found = Spaces.of(envs.instances[0])
        if not spaces.fits(found.with_mask(spaces.mask) if spaces.mask else found):
            raise ConfigError(f"env: the policy needs {spaces}, but {config.env.name} has {found}")
        if video:
            envs.on_step = stack.enter_context(recording(envs.instances[0], video))
        played = []
        for seed in seeds:
            policy.reset()
            envs.begin(0, seed, final_levels(config.env.curriculum))
            play(envs, decide, [])
            played.append({"seed": seed, **envs.summary(0)})
        return without_equal_raw_returns(played, config.env.info_metrics)
