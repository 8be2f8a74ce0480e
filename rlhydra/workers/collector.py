"""Steps a worker's training environments as one batch."""

import itertools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.curriculum import levels_at
from rlhydra.envs.episodes import EnvState, Segment, Summary
from rlhydra.envs.player import Player, Players
from rlhydra.envs.spaces import Spaces
from rlhydra.seeding import draw_key, stream, training_episode_seed
from rlhydra.workers.actor import Actor, Decision
from rlhydra.workers.messages import Block, Collect, NeedsStates


class Collector:
    def __init__(
        self, config: Config, spaces: Spaces, actor: Actor, players: Players, envs: range
    ) -> None:
        self._config = config
        self._spaces = spaces
        self._actor = actor
        self._source = players
        self._envs = envs
        self._players: list[Player] = []
        self._episodes = [0] * len(envs)  # how many each environment has begun
        self._began_at = [0] * len(envs)  # the run's step count when the last one did
        self._memory = actor.blank_state(len(envs), greedy=None)
        self._next_iteration: int | None = None

    def collect(self, order: Collect) -> Block | NeedsStates:
        abandoned = 0
        if order.iteration != self._next_iteration:
            if order.states is None:
                return NeedsStates()
            abandoned = self._rebuild(order.states)
        started = time.perf_counter()
        if order.weights is not None:
            self._actor.load(order.weights)
        histories, summaries = self._play(order)
        self._next_iteration = order.iteration + 1
        segments = [self._segment(slot, history) for slot, history in enumerate(histories)]
        return Block(segments, summaries, abandoned, time.perf_counter() - started)

    def _play(self, order: Collect) -> tuple[list[list[Any]], list[Summary]]:
        rng = stream(self._config.seed, "actions", self._envs[0], order.iteration)
        histories: list[list[Any]] = [[] for _ in self._players]
        summaries: list[Summary] = []
        begin_limits = [begun + order.count for begun in self._episodes]
        for step in itertools.count() if order.whole_episodes else range(order.count):
            for slot, player in enumerate(self._players):
                if not player.playing and self._episodes[slot] < begin_limits[slot]:
                    self._episodes[slot] += 1
                    # With whole episodes, no worker knows how far the others have come.
                    passed = 0 if order.whole_episodes else step * self._config.train.num_envs
                    self._began_at[slot] = order.env_steps + passed
                    player.begin(*self._episode(slot))
                    for memory in self._memory:
                        memory[slot] = 0
            if not any(player.playing for player in self._players):
                break
            actions, log_probs, after = self._decide(order, rng)
            env_actions = self._spaces.action.to_env(actions)
            for slot, player in enumerate(self._players):
                if player.playing:
                    known = player.observation, player.steps == 0, [m[slot] for m in self._memory]
                    chosen = actions[slot], None if log_probs is None else log_probs[slot]
                    histories[slot].append((*known, *chosen, *player.step(env_actions[slot])))
                    if not player.playing:
                        summaries.append(player.summary())
            self._memory = after
        return histories, summaries

    def _decide(self, order: Collect, rng: np.random.Generator) -> Decision:
        if order.weights is not None:
            return self._actor.act(self._players, self._memory, draw_key(rng))
        # Memories follow the warm-up too. No update has been made yet, so our weights are right.
        after = self._memory and self._actor.act(self._players, self._memory, draw_key(rng)).state
        return Decision(self._spaces.action.sample(rng, len(self._players)), None, after)

    def _episode(self, slot: int) -> tuple[int, dict[str, Any]]:
        """The seed and the curriculum levels of an environment's current episode."""
        seed = training_episode_seed(self._config.seed, self._envs[slot], self._episodes[slot] - 1)
        return seed, levels_at(self._config.env.curriculum, self._began_at[slot])

    def _rebuild(self, states: Sequence[EnvState]) -> int:
        """Brings the environments to `states`; returns how many episodes had to be abandoned."""
        self._players = self._source.take(len(states))
        abandoned = 0
        for slot, (player, state) in enumerate(zip(self._players, states, strict=True)):
            self._episodes[slot], self._began_at[slot] = state.episodes, state.began_at
            player.playing = False
            if state.actions:
                for memory, saved in zip(self._memory, state.policy_state, strict=True):
                    memory[slot] = saved
                if self._config.env.replayable:
                    actions = np.concatenate(state.actions)
                    player.replay(*self._episode(slot), actions, state.observation)
                abandoned += not player.playing
        return abandoned

    def _segment(self, slot: int, history: Sequence[Any]) -> Segment:
        seen, first, memory, action, log_prob, following, *outcome = zip(*history, strict=True)
        reward, terminated, truncated = map(np.array, outcome)
        return Segment(
            observation=_by_leaf(seen),
            action=np.array(action),
            reward=reward,
            next_observation=_by_leaf(following),
            first=np.array(first),
            terminated=terminated,
            truncated=truncated,
            log_prob=None if log_prob[0] is None else np.array(log_prob),
            policy_state=_by_leaf(memory),
            last_policy_state=[values[slot].copy() for values in self._memory],
            last_began_at=self._began_at[slot],
        )


def _by_leaf(steps: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    return [np.array(leaf) for leaf in zip(*steps, strict=True)]
