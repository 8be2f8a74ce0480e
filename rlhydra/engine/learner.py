"""The training loop."""

import logging
import time
from statistics import fmean, pstdev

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
from rlhydra.envs.curriculum import as_metrics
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
        self._end_iteration = getattr(agent, "end_iteration", lambda env_steps, budget: None)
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
        self._end_iteration(state.env_steps, self._budget.env_steps)
        state.weights = [*state.weights[1:], [variable.numpy() for variable in self._variables]]
        seconds = self._tick()
        state.tally.add("speed/env_steps_per_second", steps, seconds)
        state.tally.add("speed/learner_wait_share", waited, seconds)

    def _order_collection(self, weights: list[np.ndarray]) -> None:
        state = self._state
        order = Collect(
            iteration=state.iteration,
            env_steps=state.env_steps,
            count=self._budget.next_count_per_env(state.env_steps),
            whole_episodes=self._budget.whole_episodes,
            weights=None if self._budget.warming_up(state.env_steps) else weights,
        )
        self._crew.order(dict.fromkeys(self._workers, order))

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

    def _update(self) -> None:
        state = self._state
        if len(self._buffer) == 0:  # the updates stay owed
            if self._spent():
                raise ConfigError("train.env_steps ends before the buffer has a whole item")
            return
        started = time.monotonic()
        owed = self._budget.updates_paid(state.env_steps) - state.updates
        made, sums = self._updater.run(owed, stream(self._config.seed, "batches", state.updates))
        if made:
            state.tally.add("speed/updates_per_second", made, time.monotonic() - started)
            for name, total in sums.items():
                state.tally.add(name, total, made)
            state.updates += made

    def _report(self) -> None:
        state = self._state
        scores = self._evaluate() if self._evaluation_due() else {}
        row = None
        if scores or crossed(state.logged_at, state.env_steps, self._config.logging.every):
            state.logged_at = state.env_steps
            row = {"env_steps": state.env_steps, "updates": state.updates, "seconds": state.seconds}
            row |= state.tally.take() | scores
            row |= as_metrics(self._config.env.curriculum, state.env_steps)
            self._records.write_row(row)
        self._host.show(state.env_steps, row)

    def _evaluation_due(self) -> bool:
        last, now = self._state.evaluated_at, self._state.env_steps
        return last < now and (self._spent() or crossed(last, now, self._config.eval.every))

    def _evaluate(self) -> Row:
        state = self._state
        episodes = self._config.eval.episodes
        parts = {w: list(share(episodes, len(self._workers), w)) for w in self._workers}
        weights, now = state.weights[-1], state.env_steps
        self._crew.order({w: Evaluate(part, now, weights) for w, part in parts.items() if part})
        answers: list[Scores] = self._crew.gather()
        summaries = [summary for answer in answers for summary in answer.summaries]
        row = {f"eval/{name}": fmean(s[name] for s in summaries) for name in summaries[0]}
        row["eval/return_std"] = pstdev(summary["return"] for summary in summaries)
        row["speed/eval_steps_per_second"] = row["eval/episode_length"] * episodes / self._tick()
        state.evaluated_at = now
        state.eval_return = row["eval/return"]
        if state.best_return is None or state.eval_return > state.best_return:
            state.best_return = state.eval_return
            self._records.save_policy("best")
        return row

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
