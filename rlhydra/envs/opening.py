"""Makes an instance where the config says: here, in a process of its own, or in another Python."""

from typing import Any

from rlhydra.backend.startup import set_variables
from rlhydra.config.schema import Env
from rlhydra.config.secret_references import revealed
from rlhydra.envs.portable.factory import Recipe
from rlhydra.envs.portable.instance import new_instance
from rlhydra.envs.remote import RemoteInstance
from rlhydra.envs.spaces import STATE, Spaces


def recipe_for(settings: Env, evaluation: bool) -> Recipe:
    return Recipe(
        name=settings.name,
        id=settings.id,
        target=settings.target,
        evaluation=evaluation,
        kwargs=revealed(settings.kwargs),
        eval_kwargs=revealed(settings.eval_kwargs) if evaluation else {},
        wrappers=revealed(settings.wrappers_for(evaluation)),
        action_repeat=settings.action_repeat,
        info_metrics=dict(settings.info_metrics),
        extras=settings.extras,
        vector=settings.vector,
    )


def open_instance(
    settings: Env, evaluation: bool, spaces: Spaces | None = None, rows: int | None = None
) -> Any:
    """An `Instance` or what has its methods; with `rows`, a `VectorInstance`.

    With `spaces`, it adds their mask to observations, and shows their state.
    """
    set_variables()  # the environment's module may import TensorFlow
    recipe, mask = recipe_for(settings, evaluation), spaces.mask_apart if spaces else None
    instance = (
        RemoteInstance(settings, recipe, mask, rows)
        if settings.is_remote
        else new_instance(recipe, mask, rows)
    )
    if spaces and spaces.agents and spaces.leaves[-1].path[0] == STATE:
        instance.show_state(spaces.agents.state)
    return instance
