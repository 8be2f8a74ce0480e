"""Tasks with goals, as `buffer=her` needs them."""

from contextlib import closing
from typing import Any

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.own_process import open_instance
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError

HINDSIGHT_BUFFER = "rlhydra.buffers.hindsight.HindsightBuffer"
_TRIED_STEPS = 7


def goal_leaves(spaces: Spaces) -> tuple[int, int]:
    """Which leaves are the achieved and the desired goal."""
    paths = [leaf.path[spaces.mask_is_apart :] for leaf in spaces.leaves]
    for key in ("achieved_goal", "desired_goal"):
        if (key,) not in paths:
            raise ConfigError(f"buffer=her: the observation is no Dict with an array as {key}")
    achieved, desired = paths.index(("achieved_goal",)), paths.index(("desired_goal",))
    if spaces.leaves[achieved].shape != spaces.leaves[desired].shape:
        raise ConfigError("buffer=her: achieved_goal and desired_goal differ in shape")
    return achieved, desired


def goal_outcomes(env: Any, achieved: np.ndarray, desired: np.ndarray) -> tuple[Any, Any]:
    """For rows of goals: their rewards, and whether each terminates, if the environment says."""
    infos = np.array([{} for _ in achieved])
    reward = env.get_wrapper_attr("compute_reward")(achieved, desired, infos)
    if not env.has_wrapper_attr("compute_terminated"):
        return reward, None
    try:
        return reward, env.get_wrapper_attr("compute_terminated")(achieved, desired, infos)
    except NotImplementedError:
        return reward, None


def check_goals(config: Config, spaces: Spaces) -> None:
    """Refuses a task whose relabelled rewards would differ in kind from its real ones."""
    if config.buffer.target != HINDSIGHT_BUFFER:
        return
    achieved, desired = goal_leaves(spaces)
    with closing(open_instance(config.env, False, spaces)) as instance:
        leaves, rewards = zip(*_steps(config, spaces, instance), strict=True)
        goals = [np.array([step[at] for step in leaves]) for at in (achieved, desired)]
        try:
            together, ends = instance.call(goal_outcomes, *goals)
            singly = [
                instance.call(goal_outcomes, a[None], d[None]) for a, d in zip(*goals, strict=True)
            ]
        except Exception as error:
            raise ConfigError(
                "buffer=her: needs compute_reward(achieved_goal, desired_goal, info) on arrays "
                f"with a row for each step and empty infos, but that gave {error!r}"
            ) from None
    alone, ends_alone = (np.ravel(column) for column in zip(*singly, strict=True))
    if np.shape(together) != (len(rewards),) or not np.allclose(together, alone, atol=1e-5):
        raise ConfigError("buffer=her: compute_reward must give a reward for each row; use axis=-1")
    if ends is not None and not np.array_equal(np.broadcast_to(ends, len(alone)), ends_alone):
        raise ConfigError("buffer=her: compute_terminated must judge each row; use axis=-1")
    if None not in rewards and not np.allclose(together, rewards, rtol=1e-3, atol=1e-4):
        raise ConfigError(
            f"buffer=her: step paid {rewards[-1]:g} where compute_reward gives {together[-1]:g}. "
            "They must agree, so no wrapper or env.action_repeat may change the reward."
        )


def _steps(config: Config, spaces: Spaces, instance: Any) -> Any:
    rng = np.random.default_rng(0)
    for seed in range(_TRIED_STEPS):
        observation, reward = instance.reset(seed, {}, True)[0], None
        if config.env.replayable:  # never move hardware for a check
            allowed = spaces.allowed([leaf[None] for leaf in spaces.split(observation)])
            action = spaces.action.to_env(spaces.action.sample(rng, 1, allowed))[0]
            observation, reward, *_ = instance.step(action)
        yield spaces.split(observation), reward
