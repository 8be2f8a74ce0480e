"""Steps a worker's training environments as one batch."""

import copy
import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.batch import EnvBatch, RowByRow
from rlhydra.envs.curriculum import levels_at
from rlhydra.envs.episodes import EnvState, Segment, Summary
from rlhydra.errors import NotFiniteError, NotFiniteStepError
from rlhydra.seeding import stream, training_episode_seed
from rlhydra.workers.actor import Actor
from rlhydra.workers.messages import Block, Collect, NeedsStates
from rlhydra.workers.parts import require_rows_apart, within_batch
from rlhydra.workers.play import Decision, State, Trace, play

Batch = TypeVar("Batch", bound=EnvBatch)


class Collector(ABC, Generic[Batch]):
    """`streams` are the numbers, within the run, of `envs`, out of a worker's `batch`.

    A subclass says how episodes begin, and how a lost worker's are rebuilt.
    """

    def __init__(
        self, config: Config, actor: Actor, envs: Batch, streams: range, batch: range | None = None
    ) -> None:
        self._config = config
        self._actor = actor
        self._envs = envs
        self._streams, self._batch = streams, batch or streams
        self._trusts_policy = self._batch == streams or not config.has_users_agent_code
        self._episodes = [0] * len(streams)  # how many each has begun with a seed
        self._state = actor.blank_state(len(streams) * envs.width, greedy=None)
        self._next_iteration: int | None = None

    def collect(self, order: Collect) -> Block | NeedsStates:
        abandoned = 0
        if order.iteration != self._next_iteration:
            if order.states is None:
                return NeedsStates()
            self._envs.open(len(order.states))
            width = self._envs.width
            for row, state in enumerate(order.states):
                self._episodes[row] = state.episodes
                for memory, saved in zip(self._state, state.policy_state, strict=False):
                    memory[row * width : (row + 1) * width] = saved
            abandoned = self._rebuild(order.states)
        started = time.perf_counter()
        if order.weights is not None:
            self._actor.load(order.weights)
        block = self._answer(order)
        self._next_iteration = order.iteration + 1
        block.abandoned_episodes, block.seconds = abandoned, time.perf_counter() - started
        return block

    def forget(self) -> None:
        """The next order starts from the learner's record of the environments."""
        self._next_iteration = None

    @abstractmethod
    def _rebuild(self, states: Sequence[EnvState]) -> int:
        """Brings the environments to `states`; returns how many episodes had to be abandoned."""

    @abstractmethod
    def _answer(self, order: Collect) -> Block: ...

    def _play(
        self, order: Collect, steps: int | None, on_idle: Callable[[Sequence[int], int], None]
    ) -> tuple[Trace, list[Summary]]:
        rng = stream(self._config.seed, "actions", self._batch[0], order.iteration)
        trace, ends = Trace(steps or order.count), []

        def decide(envs: EnvBatch, state: State) -> Decision:
            if not order.random:
                if not self._trusts_policy:
                    require_rows_apart(
                        lambda x: self._actor.act(x, state, copy.deepcopy(rng)), envs
                    )
                    self._trusts_policy = True
                return self._actor.act(envs, state, rng)
            after = state and self._actor.act(envs, state, rng).state
            action = envs.spaces.action.sample(rng, len(envs), envs.allowed())
            return Decision(action, envs.spaces.action.to_env(action), after, {})

        try:
            self._state = play(
                self._envs,
                within_batch(decide, self._envs, self._streams, self._batch),
                self._state,
                steps=steps,
                trace=trace,
                on_idle=on_idle,
                on_end=lambda row: ends.append((row, self._envs.summary(row))),
            )
        except NotFiniteError as error:
            error.args = (f"{self._place(order, len(trace), error)}, {error}",)
            raise
        # By row, so that their sums do not depend on how the rows are spread over processes.
        return trace, [summary for _, summary in sorted(ends, key=lambda end: end[0])]

    def _place(self, order: Collect, step: int, error: NotFiniteError) -> str:
        """Environments that step side by side count in the order of their numbers."""
        if order.whole_episodes or not isinstance(error, NotFiniteStepError):
            return f"In the iteration after step {order.env_steps:,}"
        env, config = self._streams[error.row // self._envs.width], self._config
        number = (step * config.train.num_envs + env + 1) * config.env.action_repeat
        return f"At step {order.env_steps + number:,} of the run, in environment {env}"

    def _memories(self, row: int) -> list[np.ndarray]:
        return [memory[row].copy() for memory in self._state]

    def _seed(self, row: int, episode: int) -> int:
        return training_episode_seed(self._config.seed, self._streams[row], episode)


class InstanceCollector(Collector[RowByRow]):
    """A row is rebuilt by itself, from its game's seeds and actions."""

    _began_at: list[list[int]]  # the run's step count when each episode of a row's game began

    def _answer(self, order: Collect) -> Block:
        limits = [begun + order.count for begun in self._episodes]

        def begin_next(rows: Sequence[int], step: int) -> None:
            # With whole episodes, no worker knows how far the others have come.
            passed = 0 if order.whole_episodes else step * self._config.train.num_envs
            began_at = order.env_steps + passed * self._config.env.action_repeat
            for row in rows:
                if self._episodes[row] < limits[row]:
                    self._episodes[row] += 1
                    self._began_at[row].append(began_at)
                    self._begin(row, self._episodes[row] - 1, began_at)

        steps = None if order.whole_episodes else order.count
        trace, summaries = self._play(order, steps, begin_next)
        return self._block(trace, summaries)

    def _block(self, trace: Trace, summaries: list[Summary]) -> Block:
        return Block(list(itertools.starmap(self._placed, enumerate(trace.segments()))), summaries)

    def _placed(self, row: int, segment: Segment) -> Segment:
        """With where it leaves the row."""
        game = self._envs.game(row)
        *earlier, last = self._began_at[row] = self._began_at[row][-game.episodes :]
        return Segment(
            segment.steps,
            last_policy_state=self._memories(row),
            last_began_at=last,
            game_steps=0 if game.over else game.steps,
            earlier_began_at=earlier,
        )

    def _begin(self, row: int, episode: int, began_at: int) -> None:
        levels = levels_at(self._config.env.curriculum, began_at)
        self._envs.begin(row, self._seed(row, episode), levels, self._streams[row] + episode)

    def _rebuild(self, states: Sequence[EnvState]) -> int:
        self._began_at = [[*state.earlier_began_at, state.began_at] for state in states]
        abandoned = 0
        for row, state in enumerate(states):
            if state.actions and not (self._config.env.replayable and self._replay(row, state)):
                self._envs.running[row] = False
                abandoned += 1
        return abandoned

    def _replay(self, row: int, state: EnvState) -> bool:
        """Takes the row through its game's actions; returns whether that led to the same place."""
        envs, starts = self._envs, list(self._began_at[row])
        for action in envs.spaces.action.to_env(np.concatenate(state.actions)):
            if not envs.playing[row]:
                if not starts:
                    return False
                self._begin(row, state.episodes - len(starts), starts.pop(0))
            envs.step([row], {row: action})
        reached = (leaf[row] for leaf in envs.observation)
        return not (starts or envs.game(row).over) and all(
            map(np.array_equal, reached, state.observation)
        )
