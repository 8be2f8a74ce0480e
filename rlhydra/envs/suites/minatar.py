"""MinAtar (Young and Tian 2019): five small games on a grid of 10 by 10."""

import importlib
from typing import Any, ClassVar

import gymnasium
import numpy as np

from rlhydra.errors import ConfigError

GAMES = {
    "Asterix": "asterix",
    "Breakout": "breakout",
    "Freeway": "freeway",
    "Seaquest": "seaquest",
    "SpaceInvaders": "space_invaders",
}
_PIXELS = 24  # on each side of a cell, in a video


def make(game: str, max_episode_steps: int, **options: Any) -> gymnasium.Env:
    if game not in GAMES:
        raise ConfigError(f"env.game={game}: there are {', '.join(GAMES)}")
    return gymnasium.wrappers.TimeLimit(MinAtar(game, **options), max_episode_steps)


class MinAtar(gymnasium.Env):
    """Observations are [10, 10, kinds of object] of 0 and 1, and all six actions are offered.

    Unlike the package's own environment, it repeats no action across a reset.
    """

    metadata: ClassVar[Any] = {"render_modes": ["rgb_array"], "render_fps": 20}  # type: ignore[misc]

    def __init__(
        self, game: str, sticky_actions: float, ramping: bool, render_mode: str | None = None
    ) -> None:
        self._game = importlib.import_module(f"minatar.environments.{GAMES[game]}").Env(ramping)
        self._sticky_actions, self.render_mode = sticky_actions, render_mode
        self.observation_space = gymnasium.spaces.Box(0, 1, self._game.state_shape(), np.uint8)
        self.action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.random, self._action = np.random.RandomState(self.np_random.bit_generator), 0
        self._game.reset()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, ...]:
        if self.np_random.random() >= self._sticky_actions:
            self._action = int(action)
        reward, terminated = self._game.act(self._action)
        return self._observation(), float(reward), terminated, False, {}

    def render(self) -> Any:
        kinds = self._observation()
        colours = np.random.default_rng(0).integers(64, 256, (kinds.shape[-1], 3))
        cells = (kinds[..., None] * colours).max(2).astype(np.uint8)
        return cells.repeat(_PIXELS, 0).repeat(_PIXELS, 1)

    def _observation(self) -> np.ndarray:
        return self._game.state().view(np.uint8)
