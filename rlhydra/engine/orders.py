"""The learner's side of collecting and evaluating: orders out, and steps or scores in."""

import functools
import time
from statistics import fmean, pstdev

from rlhydra.agents import MAIN
from rlhydra.config.budget import Budget, share
from rlhydra.config.schema import Config
from rlhydra.engine.checkpointing import LearnerState, RunWriter
from rlhydra.engine.coordinator import Coordinator
from rlhydra.engine.model import Model
from rlhydra.engine.observing import observe_steps
from rlhydra.envs.episodes import Segment, mean_of, without_equal_raw_returns
from rlhydra.envs.hazards import images_beyond_bounds
from rlhydra.envs.spaces import Spaces
from rlhydra.runs.metrics import Row
from rlhydra.workers.messages import Block, Collect, Evaluate, Scores
from rlhydra.workers.parts import Part


class Collection:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        writer: RunWriter,
        model: Model,
        coordinator: Coordinator,
        parts: list[Part],
    ) -> None:
        self._parts = parts
        self._config, self._budget = config, Budget(config.train, config.env.action_repeat)
        self._writer, self._state = writer, writer.state
        self._spaces, self._model, self._coordinator = spaces, model, coordinator
        self._warned_of: set[str] = set()

    def order(self, age: int) -> None:
        """Has the workers collect the next block, with `state.weights[age]`."""
        state = self._state
        random = self._budget.warming_up(state.env_steps) and not state.acts_in_warmup
        order = Collect(
            iteration=state.iteration,
            env_steps=state.env_steps,
            count=self._budget.next_count_per_env(state.env_steps),
            whole_episodes=self._budget.whole_episodes,
            weights=None if random and not self._config.agent.recurrent else state.weights[age],
            random=random,
        )
        self._coordinator.order({part.process: order for part in self._parts})

    def gather(self) -> tuple[int, float]:
        """Takes in the next block; returns its steps, and the seconds spent waiting for it."""
        if not self._coordinator.busy:
            self.order(0)
        started = time.monotonic()
        blocks = self._coordinator.gather()
        waited = time.monotonic() - started
        return self._take_in(blocks), waited

    def _take_in(self, blocks: list[Block]) -> int:
        state = self._state
        segments = [segment for block in blocks for segment in block.segments]
        self._check_images(segments)
        summaries = [summary for block in blocks for summary in block.summaries]
        paid = [s.with_reward(self._writer.rewards.apply(s.reward)) for s in segments]
        sums = self._model.add(paid, summaries) | observe_steps(
            state.observed, self._spaces, segments
        )
        for name, (total, count) in sums.items():
            state.means.add(name, total, count)
        moves = [segment for block in blocks for segment in block.moves] or segments
        for env, segment in zip(state.envs, moves, strict=True):
            env.advance(segment)
        for summary in summaries:
            for name, value in summary.items():
                state.means.add(f"train/{name}", value)
        if any(block.abandoned_episodes for block in blocks):
            self._writer.warn(
                "An episode in progress could not be replayed, so a new one began. "
                "The result will differ from an unbroken run's."
            )
        steps = sum(map(len, moves)) * self._config.env.action_repeat
        state.means.add("speed/collect_steps_per_second", steps, max(b.seconds for b in blocks))
        state.env_steps += steps
        state.iteration += 1
        return steps

    def _check_images(self, segments: list[Segment]) -> None:
        """Before the state changes, since a refusal saves it."""
        seen = [arrays for s in segments for arrays in (s.observation, s.next_observation)]
        for hazard in images_beyond_bounds(self._config.env, self._spaces, seen):
            if hazard.problem not in self._warned_of:
                self._writer.warn(hazard.refuse_mid_run(self._config))
                self._warned_of.add(hazard.problem)


def evaluate(
    config: Config,
    state: LearnerState,
    coordinator: Coordinator,
    parts: list[Part],
    model: Model,
    policy: str,
    references: tuple[float, float] | None,
) -> Row:
    """Means over the episodes, with the newest weights."""
    workers, weights = config.compute.workers, state.weights[-1]
    episodes = {part.process: share(config.eval.episodes, workers, part.worker) for part in parts}
    gamma = model.gamma if policy == MAIN else None
    order = functools.partial(Evaluate, env_steps=state.env_steps, weights=weights, policy=policy)
    coordinator.order({at: order([*own], gamma=gamma) for at, own in episodes.items() if own})
    answers: list[Scores] = coordinator.gather()
    summaries = [summary for answer in answers for summary in answer.summaries]
    summaries = without_equal_raw_returns(summaries, config.env.info_metrics)
    scores = mean_of(summaries)
    scores["return_std"] = pstdev(summary["return"] for summary in summaries)
    if references:
        low, high = references
        scores["normalized_return"] = 100 * (scores["return"] - low) / (high - low)
    glimpses = [glimpse for answer in answers for glimpse in answer.glimpses]
    if glimpses := sorted(glimpses, key=lambda glimpse: glimpse.episode):
        found = {"discounted_return": fmean(glimpse.discounted_return for glimpse in glimpses)}
        # A key of env.info_metrics keeps its name.
        return found | model.appraise([glimpse.observations for glimpse in glimpses]) | scores
    return scores
