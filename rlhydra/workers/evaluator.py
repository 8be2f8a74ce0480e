"""Greedy episodes on seeds of their own."""

from collections.abc import Sequence

from rlhydra.config.schema import Config
from rlhydra.envs.curriculum import final_levels, levels_at
from rlhydra.envs.player import Player, Players
from rlhydra.envs.spaces import Spaces
from rlhydra.seeding import evaluation_episode_seed
from rlhydra.workers.actor import Actor
from rlhydra.workers.messages import Evaluate, Scores


class Evaluator:
    def __init__(self, config: Config, spaces: Spaces, actor: Actor, players: Players) -> None:
        self._config = config
        self._spaces = spaces
        self._actor = actor
        self._players = players

    def evaluate(self, order: Evaluate) -> Scores:
        config, curriculum = self._config, self._config.env.curriculum
        follows = config.eval.follow_curriculum
        levels = levels_at(curriculum, order.env_steps) if follows else final_levels(curriculum)
        self._actor.load(order.weights)
        summaries = []
        # Every episode is played to its end, so short ones are not favoured.
        for at in range(0, len(order.episodes), config.eval.num_envs):
            episodes = order.episodes[at : at + config.eval.num_envs]
            players = self._players.take(len(episodes))
            for player, episode in zip(players, episodes, strict=True):
                player.begin(evaluation_episode_seed(config.seed, episode), levels)
            self._play_out(players, order.policy)
            summaries += [player.summary() for player in players]
        return Scores(summaries)

    def _play_out(self, players: Sequence[Player], policy: str) -> None:
        state = self._actor.blank_state(len(players), policy)
        while any(player.playing for player in players):
            actions, _, state = self._actor.act(players, state, policy)
            for player, action in zip(players, self._spaces.action.to_env(actions), strict=True):
                if player.playing:
                    player.step(action)
