"""A worker: carries out orders on its environments, and decides nothing."""

import traceback
from collections.abc import Callable

from rlhydra.agents.building import build_agent
from rlhydra.config.budget import share
from rlhydra.config.schema import Config
from rlhydra.envs.player import Players
from rlhydra.envs.spaces import Spaces
from rlhydra.workers.actor import Actor
from rlhydra.workers.collector import Collector
from rlhydra.workers.evaluator import Evaluator
from rlhydra.workers.messages import Block, Evaluate, Failure, NeedsStates, Order, Scores


class Worker:
    """`on_step` is called after every environment step, as a sign of life."""

    def __init__(
        self, config: Config, spaces: Spaces, index: int, on_step: Callable[[], None]
    ) -> None:
        actor = Actor(build_agent(config, spaces), spaces, config.agent.traits.on_policy)
        self._training = Players(config, spaces, on_step, evaluation=False)
        self._evaluation = Players(config, spaces, on_step, evaluation=True)
        envs = share(config.train.num_envs, config.compute.workers, index)
        self._collector = Collector(config, spaces, actor, self._training, envs)
        self._evaluator = Evaluator(config, spaces, actor, self._evaluation)

    def serve(self, order: Order) -> Block | Scores | Failure | NeedsStates:
        try:
            if isinstance(order, Evaluate):
                return self._evaluator.evaluate(order)
            return self._collector.collect(order)
        except Exception:
            return Failure(traceback.format_exc())

    def close(self) -> None:
        self._training.close()
        self._evaluation.close()
