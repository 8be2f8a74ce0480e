"""BipedalWalker keeps its Box2D world across a reset, and the world remembers earlier episodes."""

import Box2D
from gymnasium.envs.box2d.bipedal_walker import BipedalWalker


def renew_worlds() -> None:
    """Each episode is then the one that a new instance would play, so it can be replayed."""
    destroy = BipedalWalker._destroy

    def destroy_and_renew(env: BipedalWalker) -> None:
        destroy(env)
        env.world = Box2D.b2World()

    BipedalWalker._destroy = destroy_and_renew  # type: ignore[method-assign]
