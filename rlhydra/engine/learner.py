"""The training loop."""

import logging
import time

import numpy as np
from tf_agents.agents import TFAgent

from rlhydra.buffers.base import Buffer
from rlhydra.config.schema import Config
from rlhydra.engine.building import acting_variables
from rlhydra.engine.crew import Crew
from rlhydra.engine.host import Host, Stopped
from rlhydra.engine.messages import Block, Collect, Evaluate, Scores
from rlhydra.engine.records import Records
from rlhydra.engine.schedules import Budget, crossed, share
from rlhydra.engine.transport import Transport
from rlhydra.engine.updater import Updater
from rlhydra.envs.episodes import EnvState
from rlhydra.errors import ConfigError, WorkerError
from rlhydra.runs.metrics import Row
from rlhydra.seeding import stream

log = logging.getLogger(__name__)


class Learner:
    """Whenever it waits for workers, its state is whole and may be saved.

    An order is a function of that state alone, so one that is in flight is simply made again
    after a resume.
    """

    def __init__(
        self,
        config: Config,
        agent: TFAgent,
        buffer: Buffer,
        updater: Updater,
        records: Records,
        transport: Transport,
        host: Host,
    ) -> None:
        self._config = config
        self._budget = Budget(config.train)
        self._variables = acting_variables(agent)
        self._buffer = buffer
        self._updater = updater
        self._records = records
        self._state = records.state
        self._host = host
        self._workers = range(config.compute.workers)
        self._crew = Crew(transport, host, self._states_of)
        self._clock = self._saved_at = time.monotonic()

    def run(self) -> None:
        """Trains to the end of the budget, or saves and raises `Stopped`."""
        try:
            self._report()
            while not self._spent():
                if time.monotonic() - self._saved_at >= self._config.checkpoint.every_seconds:
                    self._save()
                self._iterate()
                self._report()
        except (Stopped, WorkerError):
            self._save()
            raise
        self._save()

    def _iterate(self) -> None:
        state = self._state
        if not self._crew.busy:
            self._order_collection(state.weights[0])
        started = time.monotonic()
        blocks = self._crew.gather()
        waited = time.monotonic() - started
        steps = self._take_in(blocks)
        # With a lag the next order's weights exist already, so workers collect while we learn.
        if len(state.weights) > 1 and not self._evaluation_due():
            self._order_collection(state.weights[1])
        self._update()
        state.weights = [*state.weights[1:], [variable.numpy() for variable in self._variables]]
        seconds = self._tick()
        state.tally.add("speed/env_steps_per_second", steps, seconds)
        state.tally.add("speed/learner_wait_share", waited, seconds)

    def _order_collection(self, weights: list[np.ndarray]) -> None:
        state = self._state
        order = Collect(
            iteration=state.iteration,
            steps=self._budget.next_steps_per_env(state.env_steps),
            weights=None if self._budget.warming_up(state.env_steps) else weights,
        )
        self._crew.order(dict.fromkeys(self._workers, order))

    def _take_in(self, blocks: list[Block]) -> int:
        state = self._state
        segments = [segment for block in blocks for segment in block.segments]
        self._buffer.add(segments)
        for env, segment in zip(state.envs, segments, strict=True):
            for episode_return, length in env.advance(segment):
                state.tally.add("train/return", episode_return)
                state.tally.add("train/episode_length", length)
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

    def _update(self) -> None:
        state = self._state
        owed = self._budget.updates_paid(state.env_steps) - state.updates
        if owed == 0:
            return
        if len(self._buffer) == 0:  # the updates stay owed
            if self._spent():
                raise ConfigError("train.env_steps ends before the buffer has a whole transition")
            return
        started = time.monotonic()
        sums = self._updater.run(owed, stream(self._config.seed, "batches", state.updates))
        state.tally.add("speed/updates_per_second", owed, time.monotonic() - started)
        for name, total in sums.items():
            state.tally.add(name, total, owed)
        state.updates += owed

    def _report(self) -> None:
        state = self._state
        scores = self._evaluate() if self._evaluation_due() else {}
        row = None
        if scores or crossed(state.logged_at, state.env_steps, self._config.logging.every):
            state.logged_at = state.env_steps
            row = {"env_steps": state.env_steps, "updates": state.updates, "seconds": state.seconds}
            row |= state.tally.take() | scores
            self._records.write_row(row)
        self._host.show(state.env_steps, row)

    def _evaluation_due(self) -> bool:
        last, now = self._state.evaluated_at, self._state.env_steps
        return last < now and (self._spent() or crossed(last, now, self._config.eval.every))

    def _evaluate(self) -> Row:
        state = self._state
        episodes = self._config.eval.episodes
        parts = {w: list(share(episodes, len(self._workers), w)) for w in self._workers}
        self._crew.order(
            {w: Evaluate(part, state.weights[-1]) for w, part in parts.items() if part}
        )
        scores: list[Scores] = self._crew.gather()
        seconds = self._tick()
        returns = [value for part in scores for value in part.returns]
        lengths = [value for part in scores for value in part.lengths]
        state.evaluated_at = state.env_steps
        state.eval_return = mean = float(np.mean(returns))
        if state.best_return is None or mean > state.best_return:
            state.best_return = mean
            self._records.save_policy("best")
        return {
            "eval/return": mean,
            "eval/return_std": float(np.std(returns)),
            "eval/episode_length": float(np.mean(lengths)),
            "speed/eval_steps_per_second": sum(lengths) / seconds,
        }

    def _spent(self) -> bool:
        return self._state.env_steps >= self._budget.env_steps

    def _states_of(self, worker: int) -> list[EnvState]:
        envs = self._state.envs
        return [envs[index] for index in share(len(envs), len(self._workers), worker)]

    def _tick(self) -> float:
        """Adds the time since the last tick to the run's clock, and returns it."""
        previous, self._clock = self._clock, time.monotonic()
        self._state.seconds += self._clock - previous
        return self._clock - previous

    def _save(self) -> None:
        self._records.save_checkpoint()
        self._saved_at = time.monotonic()
