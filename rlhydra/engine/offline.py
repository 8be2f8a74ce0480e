"""An iteration on a fixed dataset: updates alone. Workers only evaluate."""

import logging

from rlhydra.config.budget import crossed
from rlhydra.engine.building import build_buffer
from rlhydra.engine.host import Stopped
from rlhydra.engine.learner import Learner, Parts
from rlhydra.engine.updater import Updater
from rlhydra.runs.metrics import Row
from rlhydra.seeding import stream

_VALIDATION_BATCHES = 20
log = logging.getLogger(__name__)


class OfflineLearner(Learner):
    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, parts.config.budget)
        agent, dataset = parts.agent, parts.inputs.dataset
        self._pretraining_budget = agent.pretraining_updates
        self._pretrainer = self._validator = None
        if self._pretraining_budget:
            self._pretrainer = Updater(agent.pretrain, parts.buffer, parts.strategy)
        if dataset is not None and len(dataset.validation):
            held_out = build_buffer(
                parts.config, parts.inputs.spaces, agent, dataset.table, dataset.validation
            )
            self._validator = Updater(agent.loss, held_out, parts.strategy)

    def _iterate(self) -> None:
        if self._host.stop_requested:
            raise Stopped
        state, most = self._state, self._config.train.steps_per_iteration
        if self._pretrainer and (left := self._pretraining_budget - state.pretraining_updates):
            self._pretrain(self._pretrainer, min(most, left))
        else:
            self._learn(min(most, self._budget - state.updates))
        self._tick()

    def _pretrain(self, pretrainer: Updater, updates: int) -> None:
        state, budget = self._state, self._pretraining_budget
        before = state.pretraining_updates
        _, sums = pretrainer.run(updates, stream(self._config.seed, "pretraining batches", before))
        state.pretraining_updates += updates
        if not before or crossed(before, state.pretraining_updates, max(1, budget // 4)):
            log.warning(
                "Pre-training: %s/%s updates", f"{state.pretraining_updates:,}", f"{budget:,}"
            )
        if state.pretraining_updates == budget:
            state.tally.add("pretraining/loss", sums["loss/total"], updates)

    def _evaluate(self) -> Row:
        row = super()._evaluate()
        if self._validator:  # the same batches every time, so that the curve shows only learning
            made, sums = self._validator.run(
                _VALIDATION_BATCHES, stream(self._config.seed, "validation batches")
            )
            row |= {f"validation/{name}": total / made for name, total in sums.items()}
        return row
