"""The training loop: iterate, evaluate, log and save."""

import logging
import math
import time

from rlhydra.agents import MAIN
from rlhydra.config.budget import Budget, crossed
from rlhydra.config.schedules import decays, ending_at_the_budget, scheduled_values
from rlhydra.config.schema import Config
from rlhydra.engine.callbacks import Callbacks
from rlhydra.engine.checkpointing import RunWriter
from rlhydra.engine.coordinator import Coordinator, Host, Stopped
from rlhydra.engine.model import Model
from rlhydra.engine.orders import Collection, evaluate
from rlhydra.envs.curriculum import as_metrics
from rlhydra.envs.episodes import EnvState
from rlhydra.envs.hazards import WRAPPED_SCORE
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ChangedDataError, ConfigError, DivergedError, NotFiniteError, WorkerError
from rlhydra.runs.costs import excess_cost
from rlhydra.runs.metrics import Row
from rlhydra.seeding import stream
from rlhydra.workers.parts import all_parts
from rlhydra.workers.worker import Transport

_VALIDATION_BATCHES = 20
log = logging.getLogger(__name__)


class Learner:
    """An iteration collects, if the run does, and then makes the updates that are due.

    Whenever it waits for workers, its state is whole and may be saved. An order is a function of
    that state alone, so one that is in flight is simply made again after a resume.
    """

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        model: Model,
        writer: RunWriter,
        callbacks: Callbacks,
        transport: Transport,
        host: Host,
        references: tuple[float, float] | None,
    ) -> None:
        self._config, self._references = config, references
        self._budget = Budget(config.train, config.env.action_repeat)
        self._model = model
        self._writer, self._state = writer, writer.state
        self._callbacks, self._host = callbacks, host
        self._parts = all_parts(config, host.parts)
        self._coordinator = Coordinator(transport, host, self._states_of, writer.check_data)
        self._collection = None
        if config.collects:
            self._collection = Collection(
                config, spaces, writer, model, self._coordinator, self._parts
            )
        self._clock = self._saved_at = time.monotonic()

    def run(self) -> None:
        """Trains to the end, or saves and raises `Stopped`."""
        try:
            self._run()
        except NotFiniteError as error:
            self._locate(error)
            raise

    def reached_target(self) -> bool:
        return self._state.evaluations_on_target >= self._config.train.target_evaluations

    def _run(self) -> None:
        self._start()
        self._clock = self._saved_at = time.monotonic()
        try:
            self._report()
            while not (self._ending() or self.reached_target()):
                self._writer.check_data()
                if time.monotonic() - self._saved_at >= self._config.checkpoint.every_seconds:
                    self._save()
                self._iterate()
                self._report()
            self._writer.check_data()
        except (Stopped, WorkerError, ChangedDataError):
            self._save()
            raise
        self._save()

    def _locate(self, error: NotFiniteError) -> None:
        """Says when it came, unless a worker has. `state` lacks the failed iteration's updates."""
        state, within = self._state, error.update
        if state.pretraining_updates < self._model.pretraining_updates:
            error.update = 0
            place = f"At pretraining update {state.pretraining_updates + (within or 1):,}"
        else:
            error.update = state.updates + (within or 1)
            place = f"At update {error.update:,}" if within else f"After update {state.updates:,}"
        if isinstance(error, DivergedError):
            steps = f", with {state.env_steps:,} steps collected" * self._config.collects
            error.args = (f"{place}{steps}, {error}",)

    def _start(self) -> None:
        state = self._state
        self._model.follow_schedules(state.progress)
        if state.budget != self._budget.total:
            if state.budget and state.progress:
                self._note_larger_budget()
            state.budget = self._budget.total
            self._model.set_progress(state.progress, state.budget)
        if not self._writer.resumed:
            self._model.begin(self._writer)
        self._callbacks.start()
        self._writer.check_data()
        if not self._writer.resumed:
            state.weights = [self._model.weights()] * len(state.weights)
            if self._config.init.run:  # from now on, its source may go
                self._save()

    def _note_larger_budget(self) -> None:
        keys = decays(self._config)
        for row in self._writer.rows()[-1:]:  # it shows what the schedules were until now
            now = scheduled_values(self._config, int(row[self._config.unit]))
            for name in ending_at_the_budget(self._config):
                if not math.isclose(row[f"agent/{name}"], now[name], rel_tol=1e-6):
                    keys.append(f"train.schedules.{name}")
        causes = [f"{', '.join(keys)} began to follow the new one"] if keys else []
        if self._budget.is_inside_an_iteration(self._state.progress):
            causes.append("the old one had cut an iteration short")
        if causes:
            self._writer.warn(
                f"At step {self._state.progress:,} the budget grew, and {', and '.join(causes)}. "
                "So the result differs from that of a run which had it from the start. "
                "train.stop_at pauses a run without that."
            )

    def _iterate(self) -> None:
        state, steps, waited = self._state, 0, 0.0
        if self._collection and not state.updates_ahead:
            steps, waited = self._collection.gather()
            # With a lag the next order's weights exist already, so workers collect while we learn.
            if len(state.weights) > 1 and not self._evaluation_due():
                self._collection.order(1)
        elif self._host.stop_requested:
            raise Stopped
        if not self._pretrain():
            self._learn()
        seconds = self._tick()
        if steps:
            state.means.add("speed/env_steps_per_second", steps, seconds)
            state.means.add("speed/learner_wait_share", waited, seconds)

    def _pretrain(self) -> bool:
        """Makes some of the updates that the agent needs before any other, if any are left."""
        state, budget = self._state, self._model.pretraining_updates
        before = state.pretraining_updates
        if before >= budget:
            return False
        updates = min(self._config.train.steps_per_iteration, budget - before)
        rng = stream(self._config.seed, "pretraining batches", before)
        sums = self._model.pretrain(updates, rng)
        done = state.pretraining_updates = before + updates
        if not before or crossed(before, done, max(1, budget // 4)):
            log.warning("Pre-training: %s/%s updates", f"{done:,}", f"{budget:,}")
        if done == budget:
            state.means.add("pretraining/loss", *sums["loss/total"])
        return True

    def _learn(self) -> None:
        state = self._state
        if self._model.has_data:  # or the updates stay due
            started = time.monotonic()
            due = self._budget.updates_due(state.env_steps, state.updates)
            rng = stream(self._config.seed, "batches", state.updates)
            self._model.updates = state.updates
            made, sums = self._model.train(due, rng)
            if made:
                state.means.add("speed/updates_per_second", made, time.monotonic() - started)
            for name, (total, count) in sums.items():
                state.means.add(name, total, count)
            state.updates += made
            state.updates_ahead = max(0, state.updates_ahead - made)
        elif state.progress >= self._budget.total and not state.updates:
            raise ConfigError("train.env_steps ends before the buffer has a whole item")
        self._model.end_iteration(state.progress, self._budget.total)
        self._callbacks.end_iteration()
        state.weights = [*state.weights[1:], self._model.weights()]

    def _report(self) -> None:
        state, every = self._state, self._config.logging.every
        if state.unwritten_row is None:
            scores = self._evaluate() if self._evaluation_due() else None
            if scores is None and not crossed(state.logged_at, state.position, every):
                return
            state.logged_at = state.position
            row = {"env_steps": state.env_steps, "updates": state.updates, "seconds": state.seconds}
            row |= state.means.take() | self._model.weight_norms() | (scores or {})
            row |= as_metrics(self._config.env.curriculum, state.env_steps)
            scheduled = scheduled_values(self._config, state.progress)
            row |= {f"agent/{name}": value for name, value in scheduled.items()}
            state.unwritten_row = self._callbacks.complete(row)
            if self._callbacks:
                state.weights[-1] = self._model.weights()
        if self._evaluation_due():  # a callback has just stopped the run
            state.unwritten_row |= self._evaluate()
        row, state.unwritten_row = state.unwritten_row, None
        self._writer.write_row(row)
        self._callbacks.show(row)

    def _evaluation_due(self) -> bool:
        last, now = self._state.evaluated_at, self._state.position
        return last < now and (self._ending() or crossed(last, now, self._config.eval.every))

    def _evaluate(self) -> Row:
        config, state = self._config, self._state
        names = [] if config.env.absent else self._model.policy_names
        row: Row = {}
        for name in names:
            how = self._coordinator, self._parts, self._model, name, self._references
            scores = evaluate(config, state, *how)
            if "raw_return" in scores and "raw_return" not in config.env.info_metrics:
                self._writer.warn(WRAPPED_SCORE.refuse_mid_run(config))
            steps = scores["episode_length"] * config.eval.episodes
            state.means.add("speed/eval_steps_per_second", steps, self._tick())
            if name == MAIN:
                row |= {f"eval/{key}": value for key, value in scores.items()}
            if len(names) > 1:
                row |= {f"eval/{name}/{key}": value for key, value in scores.items()}
        if config.env.absent:
            row |= {f"eval/{key}": value for key, value in self._model.appraise([]).items()}
        state.evaluated_at = state.position
        if "eval/return" in row:
            self._note_return(row["eval/return"], excess_cost([row], config.cost_limit))
        if config.checkpoint.policy_snapshots:
            self._writer.save_policy(str(state.position))
        # The same batches each time, so that only learning shows.
        sums = self._model.validate(_VALIDATION_BATCHES, stream(config.seed, "validation batches"))
        return row | {f"validation/{name}": total / count for name, (total, count) in sums.items()}

    def _note_return(self, value: float, excess: float) -> None:
        state, target = self._state, self._config.train.target_return
        state.eval_return = value
        on_target = target is not None and value >= target and not excess
        state.evaluations_on_target = state.evaluations_on_target + 1 if on_target else 0
        if state.best_return is None or (-excess, value) > (-state.best_excess, state.best_return):
            state.best_return, state.best_excess = value, excess
            self._writer.save_policy("best")

    def _ending(self) -> bool:
        return self._state.progress >= self._config.budget or self._state.stop_reason is not None

    def _states_of(self, index: int) -> list[EnvState]:
        part = self._parts[index]
        return [self._state.envs[row] for row in part.of(part.batch(self._config))]

    def _tick(self) -> float:
        """Adds the time since the last tick to the run's clock, and returns it."""
        previous, self._clock = self._clock, time.monotonic()
        self._state.seconds += self._clock - previous
        return self._clock - previous

    def _save(self) -> None:
        self._callbacks.store_states()
        self._writer.save_checkpoint()
        self._saved_at = time.monotonic()
