"""An iteration that collects experience, and makes the updates that it pays for."""

import logging
import time

import numpy as np

from rlhydra.config.budget import Budget
from rlhydra.engine.learner import Learner, Parts
from rlhydra.errors import ConfigError
from rlhydra.workers.messages import Block, Collect

log = logging.getLogger(__name__)


class OnlineLearner(Learner):
    def __init__(self, parts: Parts) -> None:
        self._schedule = Budget(parts.config.train)
        self._buffer = parts.buffer
        super().__init__(parts, self._schedule.env_steps)

    def _iterate(self) -> None:
        state = self._state
        if not self._coordinator.busy:
            self._order_collection(state.weights[0])
        started = time.monotonic()
        blocks = self._coordinator.gather()
        waited = time.monotonic() - started
        steps = self._take_in(blocks)
        # With a lag the next order's weights exist already, so workers collect while we learn.
        if len(state.weights) > 1 and not self._evaluation_due():
            self._order_collection(state.weights[1])
        if len(self._buffer):
            self._learn(self._schedule.updates_paid(state.env_steps) - state.updates)
        elif self._spent():
            raise ConfigError("train.env_steps ends before the buffer has a whole item")
        else:
            self._learn(0)  # the updates stay owed
        seconds = self._tick()
        state.tally.add("speed/env_steps_per_second", steps, seconds)
        state.tally.add("speed/learner_wait_share", waited, seconds)

    def _order_collection(self, weights: list[np.ndarray]) -> None:
        state = self._state
        random = self._schedule.warming_up(state.env_steps)
        order = Collect(
            iteration=state.iteration,
            env_steps=state.env_steps,
            count=self._schedule.next_count_per_env(state.env_steps),
            whole_episodes=self._schedule.whole_episodes,
            weights=None if random and not self._config.agent.recurrent else weights,
            random=random,
        )
        self._coordinator.order(dict.fromkeys(self._workers, order))

    def _take_in(self, blocks: list[Block]) -> int:
        state = self._state
        segments = [segment for block in blocks for segment in block.segments]
        self._buffer.add(segments)
        for env, segment in zip(state.envs, segments, strict=True):
            env.advance(segment)
        for summary in (summary for block in blocks for summary in block.summaries):
            for name, value in summary.items():
                state.tally.add(f"train/{name}", value)
        if any(block.abandoned_episodes for block in blocks) and not state.warned_of_abandoning:
            state.warned_of_abandoning = True
            log.warning(
                "An episode in progress could not be replayed, so a new one began. "
                "The result will differ from an unbroken run's."
            )
        steps = sum(map(len, segments))
        state.tally.add("speed/collect_steps_per_second", steps, max(b.seconds for b in blocks))
        state.env_steps += steps
        state.iteration += 1
        return steps
