"""BipedalWalker keeps its Box2D world across a reset, and the world remembers earlier episodes.

Once this is imported, each episode is the one that a new instance would play.
"""

import Box2D
from gymnasium.envs.box2d.bipedal_walker import BipedalWalker

_destroy = BipedalWalker._destroy


def _destroy_and_renew(env: BipedalWalker) -> None:
    _destroy(env)
    env.world = Box2D.b2World()


BipedalWalker._destroy = _destroy_and_renew  # type: ignore[method-assign]
