"""The arithmetic of a run: who steps what, how much, and when things fall due."""

import math
from fractions import Fraction

from rlhydra.config.schema import Train


def crossed(before: int, now: int, every: int) -> bool:
    """Whether a multiple of `every` lies in (before, now]. Never, if `every` is 0."""
    return every > 0 and now // every > before // every


def share(count: int, parts: int, part: int) -> range:
    """Splits range(count) into nearly equal consecutive parts."""
    return range(count * part // parts, count * (part + 1) // parts)


class Budget:
    """Environments step together, so step counts are rounded up to a multiple of their number.

    A step is one of the simulator's, so an action counts `action_repeat` times.
    """

    def __init__(self, train: Train, action_repeat: int = 1) -> None:
        self._train, self._num_envs = train, train.num_envs
        self._together = train.num_envs * action_repeat
        self.env_steps = self._rounded(train.env_steps)
        self.total = train.updates or self.env_steps  # in the run's unit
        self._warmup_steps = self._rounded(train.warmup_steps)
        self.iteration_steps = self._rounded(train.steps_per_iteration)
        self._episodes = train.episodes_per_iteration
        self.whole_episodes = self._episodes is not None
        self._updates_per_step = Fraction(str(train.updates_per_step or 0))
        paid_for = math.ceil(self.iteration_steps * self._updates_per_step)
        self.updates_per_iteration = paid_for or train.steps_per_iteration  # unless epochs decide

    def warming_up(self, env_steps: int) -> bool:
        return env_steps < self._warmup_steps

    def next_count_per_env(self, env_steps: int) -> int:
        if self._episodes is not None:
            return self._episodes // self._num_envs
        end = self._warmup_steps if self.warming_up(env_steps) else self.env_steps
        return self._rounded(min(self.iteration_steps, end - env_steps)) // self._together

    def is_inside_an_iteration(self, progress: int) -> bool:
        """Where a run stands only if its budget has cut that iteration short."""
        if self._train.updates is not None:
            return progress % self._train.steps_per_iteration > 0
        learned_from = 0 if self.whole_episodes else progress - self._warmup_steps
        return learned_from % self.iteration_steps > 0

    def updates_due(self, env_steps: int, updates: int) -> int:
        """How many to make now, after that many steps and updates."""
        if self._train.updates is not None:
            return min(self._train.steps_per_iteration, self._train.updates - updates)
        if (ahead := self._train.pretrain_updates - updates) > 0:
            return min(self._train.steps_per_iteration, ahead)
        return int(max(0, env_steps - self._warmup_steps) * self._updates_per_step) + ahead

    def _rounded(self, steps: int) -> int:
        return -(-steps // self._together) * self._together
