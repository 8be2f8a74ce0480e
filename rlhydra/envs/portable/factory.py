"""Makes the environment that a config names."""

import contextlib
import functools
import importlib
import re
import sys
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import numpy as np

from rlhydra.backend.simulators import keep_fractions, log_mujoco_warnings, unclipped_atari
from rlhydra.envs.portable.arguments import with_tuples
from rlhydra.envs.portable.nests import parts_of
from rlhydra.envs.portable.py_environment import PyEnvironmentAdapter
from rlhydra.envs.portable.randomness import OwnRandomness
from rlhydra.envs.portable.wrappers import ActionRepeat, GameMonitor, RewardTap, has_agents
from rlhydra.envs.suites import suite_of
from rlhydra.errors import ConfigError
from rlhydra.system.mappings import merged
from rlhydra.system.streams import quiet_imports

if TYPE_CHECKING:
    from rlhydra.envs.portable.vector import AnyMode

WIDEST_BOUND = 1e9  # of an action


class Recipe(NamedTuple):
    """The keys of `env` as they hold for training or for evaluation, with secrets revealed."""

    name: str
    id: str | None
    target: str | None
    evaluation: bool
    kwargs: dict[str, Any]
    eval_kwargs: dict[str, Any]  # which are laid over those; empty for training
    wrappers: dict[str, dict[str, Any]]  # innermost first, by their keys
    action_repeat: int
    info_metrics: dict[str, str]
    extras: list[str]
    vector: bool


class RefusedArgumentError(ConfigError):
    argument: str


def make_env(recipe: Recipe) -> Any:
    """Whatever it draws from the global generators meanwhile is the same in every instance."""
    if recipe.vector:
        batch = make_vector_env(recipe, 1)
        return _vector_module().OneOfBatch(batch)
    make, constructor, kinds = _found(recipe)
    with OwnRandomness(1).in_place():
        tap = None
        if not has_agents(env := _made(make, constructor, recipe)):
            env = _as_gymnasium(env, recipe)
            if recipe.action_repeat > 1:
                env = ActionRepeat(env, recipe.action_repeat, recipe.info_metrics)
            if recipe.wrappers:
                env = GameMonitor(env)
        else:
            env.metadata = getattr(env, "metadata", {})  # which PettingZoo's own methods read
            tap = RewardTap(env) if recipe.wrappers else None
        for key, wrapper in recipe.wrappers.items():
            env = _wrapped(env, kinds[key], wrapper, key)
    if has_agents(env):
        _check_agents(env, recipe)
    if tap:
        tap.join(env)
    return env


def _check_agents(env: Any, recipe: Recipe) -> None:
    if recipe.action_repeat > 1:
        raise ConfigError(
            "env.action_repeat: does not go with several agents; use supersuit.frame_skip_v0"
        )
    if not getattr(env, "possible_agents", None):
        raise ConfigError(f"env: {recipe.name} must name its possible_agents in its constructor")


def make_vector_env(recipe: Recipe, rows: int) -> "AnyMode":
    vector, (make, constructor, kinds) = _vector_module(), _found(recipe)
    with OwnRandomness(1).in_place(), unclipped_atari():
        env = _made(functools.partial(make, num_envs=rows), constructor, recipe)
        mode = vector.checked_mode(env, recipe.name, rows)
        keep_fractions(env.unwrapped, [*recipe.info_metrics, *recipe.extras])
        clips = vector.is_atari(env) and _atari_clips(env.unwrapped) and not recipe.evaluation
        monitor: Any = vector.VectorMonitor(env) if recipe.wrappers or clips else None
        env = gymnasium.wrappers.vector.TransformReward(monitor, _clip) if clips else monitor or env
        for key, wrapper in recipe.wrappers.items():
            env = _wrapped(env, kinds[key], wrapper, key)
    return vector.AnyMode(env, mode, monitor)


def _vector_module() -> Any:
    if not hasattr(gymnasium.vector, "AutoresetMode"):
        raise ConfigError(f"env.vector=true: needs Gymnasium 1.1, not {gymnasium.__version__}")
    from rlhydra.envs.portable import vector

    return vector


def _atari_clips(env: Any) -> bool:
    """Whether an `AtariVectorEnv` was asked to. Refuses what would hide a game's own score."""
    for name in ("episodic_life", "life_loss_info", "batch_size"):
        if env.arguments[name] and (name != "batch_size" or env.batch_size != env.num_envs):
            raise ConfigError(f"env.vector=true: AtariVectorEnv's {name} is not supported")
    return bool(env.arguments["reward_clipping"])


def _clip(rewards: np.ndarray) -> np.ndarray:
    return np.clip(rewards, -1, 1)


def _found(recipe: Recipe) -> tuple[Callable[..., Any], Any, dict[str, Any]]:
    """What `_maker` gives, and each wrapper's class."""
    with OwnRandomness(0).in_place():  # modules draw too, but only when they are first imported
        make, constructor = _maker(recipe)
        kinds = {key: _find(keys["_target_"], key) for key, keys in recipe.wrappers.items()}
    return make, constructor, kinds


def _made(make: Callable[..., Any], constructor: Any, recipe: Recipe) -> Any:
    kwargs = merged(recipe.kwargs, recipe.eval_kwargs)
    log_mujoco_warnings()
    try:
        return make(**with_tuples(constructor, _built(kwargs, "env.kwargs")))
    except gymnasium.error.Error as error:
        raise ConfigError(f"env: {recipe.name} cannot be made: {error}") from None
    except ImportError as error:
        if recipe.target:  # the user's own code, whose traceback they need
            raise
        raise ConfigError(f"env: {recipe.name} cannot be made: {error}") from None
    except TypeError as error:
        if "Gym is incompatible" in str(error):
            raise old_api(recipe.name, "it derives from gym.Env") from None
        if recipe.id and re.search(r"missing \d+ required .*environment creator", str(error)):
            raise ConfigError(f"env.kwargs: {error}") from None
        if recipe.vector and "unexpected keyword argument 'num_envs'" in str(error):
            raise ConfigError(f"env.vector=true: {recipe.name} takes no num_envs") from None
        if "argument: 'num_envs'" in str(error):
            raise ConfigError(
                f"env: {recipe.name} needs num_envs, so set env.vector=true"
            ) from None
        refused = [name for name in kwargs if f"unexpected keyword argument {name!r}" in str(error)]
        if not refused:
            raise
        group = "kwargs" if refused[0] in recipe.kwargs else "eval_kwargs"
        refusal = RefusedArgumentError(
            f"env.{group}.{refused[0]}: {recipe.name} takes no such argument"
        )
        refusal.argument = refused[0]
        raise refusal from None


def _as_gymnasium(env: Any, recipe: Recipe) -> gymnasium.Env:
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise ConfigError(f"env: {recipe.name} is a vector environment, so set env.vector=true")
    if hasattr(env, "observation_spec") and not isinstance(env, gymnasium.Env):
        env = PyEnvironmentAdapter(env)
    if any(kind.__module__.startswith("gym.") for kind in type(env).__mro__):
        raise old_api(recipe.name, "it derives from gym.Env")
    if not isinstance(env, gymnasium.Env):
        raise ConfigError(
            f"env._target_={recipe.target} made a {type(env).__name__}, which is neither a "
            "Gymnasium environment, a PettingZoo one nor a TF-Agents PyEnvironment"
        )
    spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    if any(type(space).__module__.startswith("gym.") for space in spaces):
        raise old_api(recipe.name, "its spaces are from gym.spaces")
    return env


def old_api(name: str, sign: str) -> ConfigError:
    return ConfigError(
        f"env: {name} is written for the old Gym API: {sign}. Derive it from "
        "gymnasium.Env, with gymnasium.spaces. reset(self, *, seed=None, options=None) returns "
        "(observation, info), and step returns (observation, reward, terminated, truncated, info). "
        "To leave it as it is, have a _target_ return shimmy.GymV21CompatibilityV0(env=yours)."
    )


def _wrapped(env: Any, kind: Any, keys: dict[str, Any], key: str) -> Any:
    arguments = _built({name: value for name, value in keys.items() if name != "_target_"}, key)
    arguments = with_tuples(kind, arguments)
    try:
        wrapped = kind(env, **arguments)
    except (AssertionError, TypeError, ValueError) as error:
        [*_, place] = traceback.extract_tb(error.__traceback__)
        cause = str(error) or f"it failed at `{place.line}`"
        is_plain = gymnasium.Wrapper in getattr(kind, "__mro__", ())
        if is_plain and has_agents(env):
            cause = "it is for one agent; PettingZoo's and SuperSuit's wrappers are for several"
        elif is_plain and not isinstance(env, gymnasium.Env):
            cause = "with env.vector=true, use a VectorWrapper, as in gymnasium.wrappers.vector"
        raise ConfigError(f"{key}: {keys['_target_']} refuses {arguments}: {cause}") from error
    if has_agents(env) and not (has_agents(wrapped) or isinstance(wrapped, gymnasium.Env)):
        raise ConfigError(
            f"{key}: {keys['_target_']} gives a {type(wrapped).__name__}, and no PettingZoo "
            "environment. Leave it out: rlhydra makes a batch of the agents itself."
        )
    if has_usable_bounds(env.action_space) and not has_usable_bounds(wrapped.action_space):
        raise ConfigError(
            f"{key}: {keys['_target_']} takes the bounds off the actions, and agents need them. "
            "Leave it out: rlhydra keeps actions within the bounds itself."
        )
    return wrapped


def has_usable_bounds(space: gymnasium.Space) -> bool:
    boxes = (part for _, part in parts_of(space) if isinstance(part, gymnasium.spaces.Box))
    return all(np.abs([box.low, box.high]).max(initial=0) <= WIDEST_BOUND for box in boxes)


def _built(value: Any, key: str) -> Any:
    """With objects in place of mappings that have a `_target_`."""
    if isinstance(value, list):
        return [_built(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    arguments = {name: _built(item, f"{key}.{name}") for name, item in value.items()}
    if "_target_" not in arguments:
        return arguments
    function = _find(arguments.pop("_target_"), key)
    partial = arguments.pop("_partial_", False)
    positional = arguments.pop("_args_", ())
    call = functools.partial(function, *positional, **with_tuples(function, arguments))
    return call if partial else call()


def _maker(recipe: Recipe) -> tuple[Callable[..., Any], Any]:
    """What to call, and the class or function that gets the arguments in the end."""
    if recipe.target is not None:
        return (found := _find(recipe.target, "env._target_")), found
    module, _, name = str(recipe.id).rpartition(":")
    if suite := suite_of(name):
        _import(suite.module, f"env.id={recipe.id}")
    if module:
        _import(module, f"env.id={recipe.id}")
    try:
        spec = gymnasium.spec(name)
    except gymnasium.error.Error as error:
        raise ConfigError(f"env.id={recipe.id}: {error}") from None
    constructor: Any = (recipe.vector and spec.vector_entry_point) or spec.entry_point
    if isinstance(constructor, str):
        module, _, attribute = constructor.partition(":")
        with contextlib.suppress(ImportError):  # quietly now; making it will name what is missing
            constructor = getattr(_import(module, f"env.id={recipe.id}"), attribute, None)
    if recipe.vector:
        unchecked: Any = {} if spec.vector_entry_point else {"disable_env_checker": True}
        return functools.partial(gymnasium.make_vec, name, **unchecked), constructor
    return functools.partial(gymnasium.make, name, disable_env_checker=True), constructor


def _find(target: str, key: str) -> Callable[..., Any]:
    module, _, name = target.rpartition(".")
    found = getattr(_import(module or name, key), name, None)
    if not callable(found):
        raise ConfigError(f"{key}: {target} is no class or function")
    return found


def _import(module: str, key: str) -> Any:
    if module in sys.modules:
        return sys.modules[module]
    suite_of(module)
    try:
        with quiet_imports():
            return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and something that it imports is not
        raise ConfigError(f"{key}: no module {module!r} on Python's path") from None
