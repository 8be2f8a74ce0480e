"""A worker, which carries out orders and decides nothing, and how orders reach it."""

import contextlib
import functools
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from hydra.utils import get_object

from rlhydra.config.schema import Config
from rlhydra.envs.batch import Instances
from rlhydra.envs.curriculum import final_levels, levels_at
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.vector_batch import VectorBatch
from rlhydra.errors import EnvLostError, NotFiniteError
from rlhydra.seeding import evaluation_episode_seed
from rlhydra.workers.actor import Actor
from rlhydra.workers.collector import Collector, InstanceCollector
from rlhydra.workers.glimpses import MOST_EPISODES, Glimpses
from rlhydra.workers.messages import (
    Block,
    Evaluate,
    Failure,
    Glimpse,
    NeedsStates,
    Order,
    Reply,
    Scores,
)
from rlhydra.workers.opponents import batch_for
from rlhydra.workers.parts import Part, within_batch
from rlhydra.workers.play import play
from rlhydra.workers.team_collector import TeamCollector
from rlhydra.workers.vector_collector import VectorCollector


class Worker:
    """`on_step` is called after every environment step, as a sign of life."""

    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        index: int,
        on_step: Callable[[], None],
        parts: int = 1,
        actor: Actor | None = None,
    ) -> None:
        self._config, self._actor = config, actor or build_actor(config, spaces)
        self._evaluation = batch_for(config, spaces, True, on_step, own_randomness=False)
        self._part = part = Part(index, parts)
        self._batch = batch = part.batch(config)
        self._streams = streams = part.of(batch)
        self._training: Instances | VectorBatch
        self._collector: Collector[Any]
        if config.env.vector:
            self._training = VectorBatch(config, spaces, False, on_step)
            self._collector = VectorCollector(config, self._actor, self._training, streams)
        else:
            self._training = batch_for(config, spaces, False, on_step, own_randomness=False)
            kind = TeamCollector if spaces.agents else InstanceCollector
            self._collector = kind(config, self._actor, self._training, streams, batch)

    def get_ready(self) -> None:
        """While the learner traces its update. An error will recur in the first order."""
        if self._config.collects:
            with contextlib.suppress(Exception):
                self._actor.get_ready(len(self._batch) * self._training.width)
                self._training.open(len(self._streams))

    def serve(self, order: Order) -> Block | Scores | Failure | NeedsStates:
        try:
            envs = self._evaluation if isinstance(order, Evaluate) else self._training
            if isinstance(envs, VectorBatch):  # which always has generators of its own
                return self._answer(order)
            before, answer = envs.global_state(), self._answer(order)
            if envs.own_randomness or envs.global_state() == before:
                return answer
            # Only now does the environment pay for generators of its own. It drew nothing in
            # earlier orders, so doing this one again gives what it would have from the start.
            for batch in (self._training, self._evaluation):
                if isinstance(batch, Instances):
                    batch.own_randomness = True
            if not self._config.env.replayable:
                return answer
            self._collector.forget()
            return self._answer(order)
        except NotFiniteError as error:
            evaluating = f"In the evaluation at step {order.env_steps:,}, "
            return Failure(evaluating * isinstance(order, Evaluate) + str(error), not_finite=True)
        except Exception as error:
            if isinstance(error, EnvLostError) and self._config.has_worker_processes:
                raise  # so this worker is replaced, as if it had crashed itself
            return Failure(traceback.format_exc())

    def close(self) -> None:
        self._training.close()
        self._evaluation.close()

    def _answer(self, order: Order) -> Block | Scores | NeedsStates:
        if isinstance(order, Evaluate):
            return self._evaluate(order)
        return self._collector.collect(order)

    def _evaluate(self, order: Evaluate) -> Scores:
        """Greedy episodes on seeds of their own. All are played out, so short ones gain nothing."""
        config, envs, curriculum = self._config, self._evaluation, self._config.env.curriculum
        follows = config.eval.follow_curriculum
        levels = levels_at(curriculum, order.env_steps) if follows else final_levels(curriculum)
        self._actor.load(order.weights)
        scores = Scores([], [])
        for at in range(0, len(order.episodes), config.eval.num_envs):
            batch = range(len(order.episodes))[at : at + config.eval.num_envs]
            if not (own := self._part.of(batch)):
                continue
            envs.open(len(own))
            for row, place in enumerate(own):
                episode = order.episodes[place]
                envs.begin(row, evaluation_episode_seed(config.seed, episode), levels, episode)
            decide = functools.partial(self._actor.act, how=order.policy)
            state = self._actor.blank_state(len(envs), order.policy)
            shown = sum(order.episodes[place] < MOST_EPISODES for place in own) * envs.width
            glimpses = (
                Glimpses(len(envs), order.gamma) if shown and order.gamma is not None else None
            )
            play(envs, within_batch(decide, envs, own, batch), state, trace=glimpses)
            scores.summaries += map(envs.summary, range(len(own)))
            for row, glimpse in glimpses.by_row(shown).items() if glimpses else ():
                scores.glimpses.append(Glimpse(order.episodes[own[row // envs.width]], *glimpse))
        return scores


def build_actor(config: Config, spaces: Spaces) -> Actor:
    if not config.agent.traits.tensorflow:
        return get_object(config.agent.target)(config, spaces, **config.agent.arguments)
    from rlhydra.building.agent import build_agent
    from rlhydra.workers.agent_actor import AgentActor

    on_policy, numpy = config.agent.traits.on_policy, config.train.collect_in_numpy
    return AgentActor(build_agent(config, spaces), spaces, on_policy, numpy)


class Transport(Protocol):
    """May lose or repeat messages; `Coordinator` makes up for both."""

    def send(self, worker: int, order: Order) -> None:
        """Never waits for the worker."""

    def receive(self, timeout: float) -> Reply | None: ...

    def close(self) -> None: ...


class DirectTransport:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self._orders: deque[tuple[int, Order]] = deque()

    def send(self, worker: int, order: Order) -> None:
        self._orders.append((worker, order))

    def receive(self, timeout: float) -> Reply:
        worker, order = self._orders.popleft()
        return Reply(worker, order.serial, self._workers[worker].serve(order))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
