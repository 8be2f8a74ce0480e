"""Tasks with goals, as `buffer=her` needs them."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config
from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.inspection import goal_outcomes
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.trial_episodes import random_steps
from rlhydra.errors import ConfigError

HINDSIGHT_BUFFER = "rlhydra.buffers.hindsight.HindsightBuffer"
_TRIED_STEPS = 7
_ROUNDING = 1e-3  # of the distance to the goal


class GoalSteps(NamedTuple):
    """Real steps, with a row for each. Goals are as the observations before and after show them."""

    achieved: np.ndarray
    desired: np.ndarray
    next_achieved: np.ndarray
    next_desired: np.ndarray
    reward: np.ndarray  # as the environment paid it
    terminated: np.ndarray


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


def check_goals(config: Config, spaces: Spaces) -> list[str]:
    """Tries the goal functions before training. Returns the run's warnings."""
    if config.buffer.target != HINDSIGHT_BUFFER:
        return []
    with closing(open_instance(config.env, False, spaces)) as instance:
        steps = GoalSteps(*map(np.array, zip(*_tried_steps(config, spaces, instance), strict=True)))
        goals = steps.next_achieved, steps.next_desired
        try:
            together = instance.call(goal_outcomes, *goals)
            singly = [
                instance.call(goal_outcomes, a[None], d[None]) for a, d in zip(*goals, strict=True)
            ]
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                "buffer=her: needs compute_reward(achieved_goal, desired_goal, info), and any "
                "compute_terminated, on arrays with a row for each step and empty infos, but that "
                f"gave {error!r}"
            ) from None
        columns = zip(("reward", "terminated"), together, zip(*singly, strict=True), strict=True)
        for name, ours, alone in columns:
            if not np.allclose(ours, np.ravel(alone), atol=1e-5):
                raise ConfigError(f"buffer=her: compute_{name} must judge each row; use axis=-1")
        if config.env.replayable:
            hold_against_steps(config, instance, steps)
    if "goal_functions" in config.allow:
        return ["With allow=[goal_functions], relabelled steps may be unlike the real ones."]
    return []


def hold_against_steps(config: Config, instance: Any, steps: GoalSteps) -> None:
    """Refuses goal functions that would relabel these steps wrongly even with their own goals."""
    reward, ends = instance.call(goal_outcomes, steps.next_achieved, steps.next_desired)
    odd = ~_agree(steps, reward, ends)
    if not odd.any():
        return
    steps = GoalSteps(*(column[odd] for column in steps))
    reward, ends = reward[odd], ends[odd]
    explained = _are_failures(instance, steps, reward)
    for goals in _goals_that_step_may_have_used(steps):
        explained |= _agree(steps, *instance.call(goal_outcomes, steps.next_achieved, goals))
    for at in np.flatnonzero(~explained)[:1]:
        place = (
            f"buffer=her: at achieved_goal {steps.next_achieved[at]} and desired_goal "
            f"{steps.next_desired[at]}, step"
        )
        if not _close(reward[at], steps.reward[at]):
            problem = f"paid {steps.reward[at]:g} where compute_reward gives {reward[at]:g}."
            cure = (
                "They must agree, so no wrapper or env.action_repeat may change the reward; "
                "train.reward_scale and train.reward_shift change both."
            )
        else:
            problem = (
                "went on, but compute_terminated is true."
                if ends[at]
                else "terminated, but compute_terminated is false or missing."
            )
            cure = (
                "Give the environment a compute_terminated(achieved_goal, desired_goal, info) "
                "that says when a goal ends the episode, or relabelled values will be wrong."
            )
        refuse_unless_allowed(config, "goal_functions", f"{place} {problem}", cure)


def _agree(steps: GoalSteps, reward: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return _close(reward, steps.reward) & (ends == steps.terminated)


def _close(computed: np.ndarray, paid: np.ndarray) -> np.ndarray:
    return np.isclose(computed, paid, rtol=1e-3, atol=1e-4)


def _are_failures(instance: Any, steps: GoalSteps, reward: np.ndarray) -> np.ndarray:
    """Terminations that owe nothing to the goal: the step pays as its start would, as a miss."""
    before, _ = instance.call(goal_outcomes, steps.achieved, steps.next_desired)
    at_goal, _ = instance.call(goal_outcomes, steps.next_achieved, steps.next_achieved)
    missed = (reward == before) & (reward != at_goal)
    return steps.terminated & missed & _close(reward, steps.reward)


def _goals_that_step_may_have_used(steps: GoalSteps) -> Iterator[np.ndarray]:
    """It may show a new goal once it has paid for the old, and may not round to float32."""
    for goals in (steps.desired, steps.next_desired):
        yield goals
        if goals.dtype == np.float32:
            slack = _ROUNDING * (goals - steps.next_achieved)
            yield from (goals - slack, goals + slack)


def _tried_steps(config: Config, spaces: Spaces, instance: Any) -> Iterator[tuple[Any, ...]]:
    """The rows of a `GoalSteps`: the first steps of some episodes."""
    places = goal_leaves(spaces)
    for seed in range(_TRIED_STEPS):
        now = next(steps := random_steps(instance, spaces, seed, {}))
        then = next(steps) if config.env.replayable else now  # never move hardware for a check
        goals = (step.observation[at] for step in (now, then) for at in places)
        yield *goals, then.reward, then.terminated
