"""A saved policy's scores on episodes that its run has never seen, and a video of them."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from operator import attrgetter, methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.analysis import statistics
from rlhydra.backend.startup import start_tensorflow
from rlhydra.config.env_overrides import with_env_overrides
from rlhydra.config.schema import Config
from rlhydra.envs.batch import EnvBatch, Instances
from rlhydra.envs.curriculum import final_levels
from rlhydra.envs.episodes import without_equal_raw_returns
from rlhydra.envs.factory import RefusedArgumentError
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.video import check_video, prepare_rendering, video_file
from rlhydra.errors import ConfigError
from rlhydra.policies.folders import copy_of_policy, describe_policy
from rlhydra.policies.loading import load_policy
from rlhydra.runs.code_changes import take_working_copy
from rlhydra.runs.directory import RunDirectory
from rlhydra.seeding import evaluation_episode_seed, fresh_episode_seed
from rlhydra.workers.play import Decision, State, play

_USUAL_FRAME_RATE = 30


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
        check_video(video)
        prepare_rendering()
    rendering = ["env.kwargs.render_mode=rgb_array"] if video else []
    config = with_env_overrides(run.stored_values(), [*overrides, *rendering])
    if config.env.absent:
        raise ConfigError(f"{run.path} has env=none; name an environment with env.id=ID")
    seeds = _fresh_seeds(config, seed, episodes or config.eval.episodes)
    facts = {"run": str(run.path), "policy": policy, "env": config.env.name}
    with copy_of_policy(run.policy, policy) as folder:
        description = describe_policy(folder)
        played = _episodes(config, folder, seeds, video)
    facts |= {key: description[key] for key in ("env_steps", "updates")}
    returns = [episode["return"] for episode in played]
    mean, low, high = statistics.estimate(statistics.mean, [returns])
    scores = {"mean": mean, "ci_low": low, "ci_high": high, "episodes": played}
    return facts | scores | {"video": video and str(video), "changed_code": changes.versions}


def _fresh_seeds(config: Config, seed: int, count: int) -> list[int]:
    """The same for every run, so that runs are compared on equal episodes."""
    used = {evaluation_episode_seed(config.seed, index) for index in range(config.eval.episodes)}
    drawn = (fresh_episode_seed(seed, index) for index in itertools.count())
    return list(itertools.islice((fresh for fresh in drawn if fresh not in used), count))


def _episodes(
    config: Config, folder: Path, seeds: list[int], video: Path | None
) -> list[dict[str, Any]]:
    start_tensorflow(threads=1)
    policy = load_policy(folder)
    spaces = policy.spaces

    def decide(envs: EnvBatch, state: State) -> Decision:
        action: Any = [policy.act(spaces.nest([leaf[0] for leaf in envs.observation]))]
        return Decision(action, action, state, {})

    with ExitStack() as stack:
        envs = stack.enter_context(closing(Instances(config, spaces, evaluation=True)))
        try:
            envs.open(1)
        except RefusedArgumentError as error:
            if error.argument == "render_mode":
                raise ConfigError(f"--video: {config.env.name} takes no render_mode") from None
            raise
        found = envs.instances[0].call(Spaces.of)
        if not spaces.fits(found.with_mask(spaces.mask) if spaces.mask else found):
            raise ConfigError(f"env: the policy needs {spaces}, but {config.env.name} has {found}")
        if video:
            envs.on_step = _recorder(envs.instances[0], video, stack)
        played = []
        for seed in seeds:
            policy.reset()
            envs.begin(0, seed, final_levels(config.env.curriculum))
            play(envs, decide, [])
            played.append({"seed": seed, **envs.summary(0)})
        return without_equal_raw_returns(played, config.env.info_metrics)


def _recorder(instance: Any, path: Path, stack: ExitStack) -> Callable[[], None]:
    rate = instance.call(attrgetter("metadata")).get("render_fps") or _USUAL_FRAME_RATE
    add = stack.enter_context(video_file(path, rate))

    def record() -> None:
        try:
            frame = instance.call(methodcaller("render"))
        except Exception as error:
            raise ConfigError(
                f"--video: the environment cannot render ({error!r}). Without a screen, MuJoCo "
                "needs OSMesa (apt install libosmesa6), or EGL with MUJOCO_GL=egl."
            ) from None
        if np.ndim(frame) != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
            raise ConfigError("--video: render() must return a uint8 array (height, width, 3)")
        add(frame[..., :3])

    return record
