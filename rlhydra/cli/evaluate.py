"""rlhydra evaluate: a saved policy's scores on fresh episodes, and a video of them."""

import json as json_module
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.analysis import statistics
from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.env_overrides import with_env_overrides
from rlhydra.config.schema import Config
from rlhydra.envs.factory import RefusedArgumentError
from rlhydra.envs.player import Player
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.video import check_video, prepare_rendering, video_file
from rlhydra.errors import ConfigError
from rlhydra.launchers.terminal.console import say
from rlhydra.policies.evaluation import fresh_seeds, play
from rlhydra.policies.folders import copy_of_policy, describe_policy
from rlhydra.policies.loading import load_policy
from rlhydra.runs.directory import RunDirectory

_USUAL_FRAME_RATE = 30


def evaluate(
    directory: Path,
    overrides: list[str],
    policy: str,
    episodes: int | None,
    seed: int,
    json: bool,
    video: Path | None,
) -> int:
    run = RunDirectory(directory)
    run.reach_users_modules()
    if video:
        check_video(video)
        prepare_rendering()
    rendering = ["env.kwargs.render_mode=rgb_array"] if video else []
    config = with_env_overrides(run.stored_values(), [*overrides, *rendering])
    if config.env.absent:
        raise ConfigError(f"{run.path} has env=none; name an environment with env.id=ID")
    seeds = fresh_seeds(config, seed, episodes or config.eval.episodes)
    facts = {"run": str(run.path), "policy": policy, "env": config.env.name}
    with copy_of_policy(run.policy, policy) as folder:
        description = describe_policy(folder)
        with redirect_stdout(sys.stderr):  # what an environment prints is no part of the result
            played = _play(config, folder, seeds, video)
    facts |= {key: description[key] for key in ("env_steps", "updates")}
    returns = [episode["return"] for episode in played]
    mean, low, high = statistics.estimate(statistics.mean, [returns])
    result = facts | {"mean": mean, "ci_low": low, "ci_high": high, "episodes": played}
    result["video"] = video and str(video)
    say(json_module.dumps(result, indent=2) if json else _in_words(result))
    return 0


def _play(
    config: Config, folder: Path, seeds: list[int], video: Path | None
) -> list[dict[str, Any]]:
    start_tensorflow(threads=1)
    policy = load_policy(folder)
    spaces = policy.spaces
    with ExitStack() as stack:
        player = stack.enter_context(closing(_player(config, spaces)))
        if (found := Spaces.of(player.env)) != spaces:
            raise ConfigError(f"env: the policy needs {spaces}, but {config.env.name} has {found}")
        watch = _recorder(player, video, stack) if video else lambda: None
        summaries = play(config, policy, player, seeds, watch)
        return [{"seed": seed, **summary} for seed, summary in zip(seeds, summaries, strict=True)]


def _player(config: Config, spaces: Spaces) -> Player:
    try:
        return Player(config, spaces, lambda: None, evaluation=True)
    except RefusedArgumentError as error:
        if error.argument == "render_mode":
            raise ConfigError(f"--video: {config.env.name} takes no render_mode") from None
        raise


def _recorder(player: Player, path: Path, stack: ExitStack) -> Callable[[], None]:
    rate = player.env.metadata.get("render_fps") or _USUAL_FRAME_RATE
    add = stack.enter_context(video_file(path, rate))

    def record() -> None:
        try:
            frame: Any = player.env.render()
        except Exception as error:
            raise ConfigError(
                f"--video: the environment cannot render ({error!r}). Without a screen, MuJoCo "
                "needs OSMesa (apt install libosmesa6), or EGL with MUJOCO_GL=egl."
            ) from None
        if np.ndim(frame) != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
            raise ConfigError("--video: render() must return a uint8 array (height, width, 3)")
        add(frame[..., :3])

    return record


def _in_words(result: dict[str, Any]) -> str:
    episodes = result["episodes"]
    names = [name for name in episodes[0] if name != "seed"]
    lines = [f"{'seed':>10}" + "".join(f"  {name:>14}" for name in names)]
    for episode in episodes:
        lines.append(f"{episode['seed']:>10}" + "".join(f"  {episode[n]:>14.6g}" for n in names))
    interval = "one episode gives no interval"
    if result["ci_low"] is not None:
        interval = (
            f"95% interval over episodes: {result['ci_low']:,.6g} to {result['ci_high']:,.6g}"
        )
    lines.append(
        f"Policy {result['policy']} ({result['env_steps']:,} steps, {result['updates']:,} updates) "
        f"on {result['env']}"
    )
    lines.append(f"Mean return {result['mean']:,.6g} ({interval})")
    return "\n".join(lines + ([f"The video is {result['video']}"] if result["video"] else []))
