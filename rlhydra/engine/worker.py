"""A worker: carries out orders on its environments, and decides nothing."""

import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.engine.actor import Actor
from rlhydra.engine.building import build_agent
from rlhydra.engine.messages import Block, Collect, Evaluate, Failure, NeedsStates, Order, Scores
from rlhydra.engine.schedules import share
from rlhydra.envs.episodes import EnvState, Segment
from rlhydra.envs.factory import make_env
from rlhydra.envs.player import Player
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import EnvError
from rlhydra.seeding import draw_key, evaluation_episode_seed, stream, training_episode_seed


class Worker:
    """`on_step` is called after every environment step, as a sign of life."""

    def __init__(
        self, config: Config, spaces: Spaces, index: int, on_step: Callable[[], None]
    ) -> None:
        self._config = config
        self._spaces = spaces
        self._on_step = on_step
        self._env_indices = share(config.train.num_envs, config.compute.workers, index)
        self._actor = Actor(build_agent(config, spaces), spaces)
        self._players: list[Player] = []
        self._eval_players: list[Player] = []
        self._episodes: list[int] = []  # begun, in each environment
        self._next_iteration: int | None = None

    def serve(self, order: Order) -> Block | Scores | Failure | NeedsStates:
        try:
            if isinstance(order, Evaluate):
                return self._evaluate(order)
            if order.iteration != self._next_iteration and order.states is None:
                return NeedsStates()
            return self._collect(order)
        except Exception:
            return Failure(traceback.format_exc())

    def close(self) -> None:
        for player in self._players + self._eval_players:
            player.close()

    def _collect(self, order: Collect) -> Block:
        abandoned = 0
        if order.iteration != self._next_iteration and order.states is not None:
            abandoned = self._rebuild(order.states)
        started = time.perf_counter()
        if order.weights is not None:
            self._actor.load(order.weights)
        rng = stream(self._config.seed, "actions", self._env_indices[0], order.iteration)
        histories: list[list[Any]] = [[] for _ in self._players]
        for _ in range(order.steps):
            self._begin_episodes()
            if order.weights is None:
                actions = self._spaces.action.sample(rng, len(self._players))
            else:
                actions = self._actor.act(self._players, draw_key(rng))
            env_actions = self._spaces.action.to_env(actions)
            for slot, player in enumerate(self._players):
                before = (player.observation, player.steps == 0, actions[slot])
                histories[slot].append((*before, *player.step(env_actions[slot])))
        self._next_iteration = order.iteration + 1
        return Block(list(map(_segment, histories)), abandoned, time.perf_counter() - started)

    def _begin_episodes(self) -> None:
        for slot, player in enumerate(self._players):
            if not player.playing:
                self._episodes[slot] += 1
                player.begin(self._episode_seed(slot))

    def _episode_seed(self, slot: int) -> int:
        env_index, episode = self._env_indices[slot], self._episodes[slot] - 1
        return training_episode_seed(self._config.seed, env_index, episode)

    def _rebuild(self, states: Sequence[EnvState]) -> int:
        """Brings the environments to `states`; returns how many episodes had to be abandoned."""
        self._fill(self._players, len(states), evaluation=False)
        self._episodes = [state.episodes for state in states]
        abandoned = 0
        for slot, (player, state) in enumerate(zip(self._players, states, strict=True)):
            player.playing = False
            if state.actions:
                if self._config.env.replayable:
                    actions = np.concatenate(state.actions)
                    player.replay(self._episode_seed(slot), actions, state.observation)
                abandoned += not player.playing
        return abandoned

    def _evaluate(self, order: Evaluate) -> Scores:
        self._actor.load(order.weights)
        size = min(self._config.eval.num_envs, len(order.episodes))
        self._fill(self._eval_players, size, evaluation=True)
        scores = Scores([], [])
        # Every episode is played to its end, so short ones are not favoured.
        for at in range(0, len(order.episodes), size):
            episodes = order.episodes[at : at + size]
            players = self._eval_players[: len(episodes)]
            scores.returns += self._play_greedily(players, episodes)
            scores.lengths += [player.steps for player in players]
        return scores

    def _play_greedily(self, players: Sequence[Player], episodes: Sequence[int]) -> list[float]:
        for player, episode in zip(players, episodes, strict=True):
            player.begin(evaluation_episode_seed(self._config.seed, episode))
        returns = [0.0] * len(players)
        limit = self._config.eval.max_episode_steps
        for _ in range(limit):
            actions = self._spaces.action.to_env(self._actor.act(players))
            for slot, player in enumerate(players):
                if player.playing:
                    returns[slot] += player.step(actions[slot]).reward
            if not any(player.playing for player in players):
                return returns
        raise EnvError(
            f"an evaluation episode outlasted eval.max_episode_steps={limit}; "
            "give the environment a time limit with env.kwargs.max_episode_steps"
        )

    def _fill(self, players: list[Player], count: int, evaluation: bool) -> None:
        while len(players) < count:
            env = make_env(self._config.env, evaluation)
            players.append(Player(env, self._spaces, self._on_step))


def _segment(history: Sequence[Any]) -> Segment:
    observation, first, action, following, reward, terminated, truncated = zip(
        *history, strict=True
    )
    return Segment(
        observation=[np.array(leaf) for leaf in zip(*observation, strict=True)],
        action=np.array(action),
        reward=np.array(reward),
        next_observation=[np.array(leaf) for leaf in zip(*following, strict=True)],
        first=np.array(first),
        terminated=np.array(terminated),
        truncated=np.array(truncated),
    )
