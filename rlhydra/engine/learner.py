"""The training loop: iterate, evaluate, log and save."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from statistics import fmean, pstdev

import numpy as np
import tensorflow as tf

from rlhydra.agents.base import Agent
from rlhydra.agents.building import MAIN, acting_variables, greedy_policies
from rlhydra.buffers.base import Buffer
from rlhydra.config.budget import crossed, share
from rlhydra.config.schema import Config
from rlhydra.engine.checkpointing import Records
from rlhydra.engine.coordinator import Coordinator
from rlhydra.engine.host import Host, Stopped
from rlhydra.engine.inputs import Inputs
from rlhydra.engine.updater import Updater
from rlhydra.envs.curriculum import as_metrics
from rlhydra.envs.episodes import EnvState
from rlhydra.errors import WorkerError
from rlhydra.runs.metrics import Row
from rlhydra.seeding import stream
from rlhydra.workers.messages import Evaluate, Scores
from rlhydra.workers.transport import Transport


@dataclass(frozen=True)
class Parts:
    config: Config
    inputs: Inputs
    agent: Agent
    buffer: Buffer
    strategy: tf.distribute.Strategy
    records: Records
    transport: Transport
    host: Host


class Learner(ABC):
    """Whenever it waits for workers, its state is whole and may be saved.

    An order is a function of that state alone, so one that is in flight is simply made again
    after a resume.
    """

    def __init__(self, parts: Parts, budget: int) -> None:
        self._config = parts.config
        self._budget = budget
        self._references = parts.inputs.reference_returns
        self._policy_names = list(greedy_policies(parts.agent))
        self._variables = acting_variables(parts.agent)
        self._end_iteration = parts.agent.end_iteration
        self._updater = Updater(parts.agent.train, parts.buffer, parts.strategy)
        self._records = parts.records
        self._state = parts.records.state
        self._host = parts.host
        self._workers = range(parts.config.compute.workers)
        self._coordinator = Coordinator(parts.transport, parts.host, self._states_of)
        self._clock = self._saved_at = time.monotonic()

    def run(self) -> None:
        """Trains to the end, or saves and raises `Stopped`."""
        self._clock = self._saved_at = time.monotonic()
        try:
            self._report()
            while not (self._spent() or self.reached_target()):
                if time.monotonic() - self._saved_at >= self._config.checkpoint.every_seconds:
                    self._save()
                self._iterate()
                self._report()
        except (Stopped, WorkerError):
            self._save()
            raise
        self._save()

    def reached_target(self) -> bool:
        return self._state.evaluations_on_target >= self._config.train.target_evaluations

    @abstractmethod
    def _iterate(self) -> None: ...

    def _learn(self, owed: int) -> None:
        """Makes the updates, and ends the iteration."""
        state = self._state
        started = time.monotonic()
        made, sums = self._updater.run(owed, stream(self._config.seed, "batches", state.updates))
        if made:
            state.tally.add("speed/updates_per_second", made, time.monotonic() - started)
            for name, total in sums.items():
                state.tally.add(name, total, made)
            state.updates += made
        self._end_iteration(state.progress, self._budget)
        state.weights = [*state.weights[1:], [variable.numpy() for variable in self._variables]]

    def _report(self) -> None:
        state = self._state
        scores = self._evaluate() if self._evaluation_due() else None
        row = None
        if scores is not None or crossed(
            state.logged_at, state.progress, self._config.logging.every
        ):
            state.logged_at = state.progress
            row = {"env_steps": state.env_steps, "updates": state.updates, "seconds": state.seconds}
            row |= state.tally.take() | (scores or {})
            row |= as_metrics(self._config.env.curriculum, state.env_steps)
            self._records.write_row(row)
        self._host.show(state.progress, row)

    def _evaluation_due(self) -> bool:
        last, now = self._state.evaluated_at, self._state.progress
        return last < now and (self._spent() or crossed(last, now, self._config.eval.every))

    def _evaluate(self) -> Row:
        state = self._state
        row: Row = {}
        if not self._config.env.absent:
            for name in self._policy_names:
                scores = self._play(name, state.weights[-1])
                if name == MAIN:
                    row |= {f"eval/{key}": value for key, value in scores.items()}
                if len(self._policy_names) > 1:
                    row |= {f"eval/{name}/{key}": value for key, value in scores.items()}
        state.evaluated_at = state.progress
        if "eval/return" in row:
            self._note_return(row["eval/return"])
        if self._config.checkpoint.policy_snapshots:
            self._records.save_policy(str(state.progress))
        return row

    def _play(self, policy: str, weights: list[np.ndarray]) -> Row:
        parts = {
            w: list(share(self._config.eval.episodes, len(self._workers), w)) for w in self._workers
        }
        now = self._state.env_steps
        self._coordinator.order(
            {w: Evaluate(part, now, weights, policy) for w, part in parts.items() if part}
        )
        answers: list[Scores] = self._coordinator.gather()
        summaries = [summary for answer in answers for summary in answer.summaries]
        steps = sum(summary["episode_length"] for summary in summaries)
        self._state.tally.add("speed/eval_steps_per_second", steps, self._tick())
        scores = {name: fmean(summary[name] for summary in summaries) for name in summaries[0]}
        scores["return_std"] = pstdev(summary["return"] for summary in summaries)
        if self._references:
            low, high = self._references
            scores["normalized_return"] = 100 * (scores["return"] - low) / (high - low)
        return scores

    def _note_return(self, value: float) -> None:
        state, target = self._state, self._config.train.target_return
        state.eval_return = value
        on_target = target is not None and value >= target
        state.evaluations_on_target = state.evaluations_on_target + 1 if on_target else 0
        if state.best_return is None or value > state.best_return:
            state.best_return = value
            self._records.save_policy("best")

    def _spent(self) -> bool:
        return self._state.progress >= self._budget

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
