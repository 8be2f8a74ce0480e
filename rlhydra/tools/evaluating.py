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
from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import mean_of, without_equal_raw_returns
from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.inspection import agents_of
from rlhydra.envs.probe import require_effective_time_limits
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.team_spaces import team_spaces
from rlhydra.envs.video import Video, naming_render_modes, prepare_video, recording
from rlhydra.errors import ConfigError
from rlhydra.policies.folders import copy_of_policy, describe_policy, spaces_of
from rlhydra.policies.loading import load_policy
from rlhydra.runs.code_changes import take_working_copy
from rlhydra.runs.directory import RunDirectory
from rlhydra.seeding import evaluation_episode_seed, fresh_episode_seed
from rlhydra.workers.opponents import (
    RANDOM,
    SELF,
    batch_for,
    changed_opponents,
    check_opponents,
    evaluations_opponent,
)
from rlhydra.workers.play import Decision, State, play

_OF_A_GAME = ("win_rate", "draw_rate", "loss_rate")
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
    config = with_env_overrides(_with_opponents_in_reach(run), overrides)
    if config.env.absent:
        raise ConfigError(f"{run.path} has env=none; name an environment with env.id=ID")
    if any("wrappers" in text.partition("=")[0] for text in overrides):
        require_effective_time_limits(config.env)
    typed = any(text.partition("=")[0] == "eval.opponent" for text in overrides)
    if not typed and "eval.opponent" in changed_opponents(run):
        log.warning("The policy of %s has changed since this run met it.", config.eval.opponent)
    facts = {"run": str(run.path), "policy": policy, "env": config.env.name}
    with copy_of_policy(run.policy, policy) as folder:
        description, spaces = describe_policy(folder), spaces_of(folder)
        seats = 1 if evaluations_opponent(config, spaces) == SELF else spaces.width
        seeds = _fresh_seeds(config, seed, -(-(episodes or config.eval.episodes) // seats) * seats)
        if video:
            played = _filmed(config, folder, seeds, Video(video, [run.manifest_file, run.policy]))
        else:
            played = _episodes(config, folder, seeds)
    facts |= {key: description[key] for key in ("env_steps", "updates")}
    returns = [episode["return"] for episode in played]
    mean, low, high = (
        x if x is None else float(x) for x in statistics.mean(np.array(returns, float))
    )
    scores: dict[str, Any] = {"mean": mean, "ci_low": low, "ci_high": high, "episodes": played}
    if "win_rate" in (means := mean_of(played)):
        scores["opponent"] = evaluations_opponent(config, spaces)
        scores |= {name: means[name] for name in means if name.split("/")[0] in _OF_A_GAME}
    return facts | scores | {"video": video and str(video), "changed_code": changes.versions}


def _with_opponents_in_reach(run: RunDirectory) -> dict[str, Any]:
    """Its stored values, with paths that lead from where it was started."""
    values = run.stored_values()
    if (name := values["eval"]["opponent"]) not in (None, SELF, RANDOM) and not Path(name).exists():
        values["eval"]["opponent"] = str(Path(run.manifest().working_directory, name))
    if values["env"]["opponent"] != SELF:  # which need no longer exist
        values["env"]["opponent"] = RANDOM
    return values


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
    spaces, seen = policy.spaces, []
    check_opponents(config, spaces, training=False)

    def decide(envs: EnvBatch, state: State) -> Decision:
        rows = np.flatnonzero(envs.playing).tolist()
        chosen: Any = [None] * len(envs)
        for row in rows:
            chosen[row] = policy.act_on_leaves([leaf[row] for leaf in envs.observation], row)
        if spaces.agents:
            seen.append([leaf[rows].tobytes() for leaf in envs.observation])
        return Decision(chosen, chosen, state, {})

    with ExitStack() as stack:
        with naming_render_modes(config.env) if video else nullcontext():
            _require_fit(config, spaces)
            envs = stack.enter_context(closing(batch_for(config, spaces, evaluation=True)))
            envs.open(1)
        if video:
            envs.on_step = stack.enter_context(recording(envs.instances[0], video))
        played, games = [], set()
        for number, seed in enumerate(seeds):
            policy.reset()
            envs.begin(0, seed, final_levels(config.env.curriculum), number)
            play(envs, decide, [])
            played.append({"seed": seed, **envs.summary(0)})
            games.add(hash(repr(seen)))
            seen.clear()
    if spaces.agents and not video and len(games) <= min(spaces.width, len(seeds) - 1):
        log.warning(
            "Only %d of the %d episodes differ, since nothing in them is random. So they show no "
            "more than that many would.",
            len(games),
            len(seeds),
        )
    return without_equal_raw_returns(played, config.env.info_metrics)


def _require_fit(config: Config, spaces: Spaces) -> None:
    with closing(open_instance(config.env, evaluation=True)) as instance:
        if instance.call(agents_of):
            members = spaces.agents.members if spaces.agents else ()
            found = team_spaces(instance, masks=any(member.mask for member in members))
        else:
            found = Spaces.of(instance)
            found = found.with_mask(spaces.mask) if spaces.mask else found
    if not spaces.fits(found):
        raise ConfigError(f"env: the policy needs {spaces}, but {config.env.name} has {found}")
