"""Settings of Gymnasium, MuJoCo, ALE and SDL that hold for the whole process."""

import contextlib
import ctypes.util
import functools
import importlib.util
import inspect
import logging
import os
import sys
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

_np_random: Any = vars(gymnasium.Space)["np_random"]


def seed_lazily(space: Any, seed: int) -> None:
    """As `space.seed(seed)`, but the generator is made at the first draw.

    Making one outlasts a step of CartPole, and few environments ever draw from their spaces.
    """
    if type(space) in (Box, Discrete, MultiBinary, MultiDiscrete):
        space._np_random = seed
    else:
        space.seed(seed)


def _generator_of(space: Any) -> Any:
    if isinstance(space._np_random, int):
        space.seed(space._np_random)
    return _np_random.fget(space)


gymnasium.Space.np_random = property(_generator_of)  # type: ignore[method-assign, assignment]


def log_mujoco_warnings() -> None:
    """Otherwise MuJoCo drops MUJOCO_LOG.TXT into the working directory."""
    if "mujoco" in sys.modules:
        sys.modules["mujoco"].set_mju_user_warning(logging.getLogger(__name__).info)


def silence_ale() -> None:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


@contextlib.contextmanager
def unclipped_atari() -> Iterator[None]:
    """Meanwhile an `AtariVectorEnv` is made with raw rewards, and keeps its `arguments` as given.

    It clips by default, and afterwards nothing would tell that it does.
    """
    ale = importlib.util.find_spec("ale_py") and importlib.import_module("ale_py")
    kind: Any = getattr(ale, "AtariVectorEnv", None)
    if kind is None:
        yield
        return
    original = kind.__init__

    @functools.wraps(original)
    def construct(env: Any, *arguments: Any, **keys: Any) -> None:
        original(env, *arguments, **keys | {"reward_clipping": False})
        given = inspect.signature(original).bind(env, *arguments, **keys)
        given.apply_defaults()
        env.arguments = dict(list(given.arguments.items())[1:])

    kind.__init__ = construct
    try:
        yield
    finally:
        kind.__init__ = original


def keep_fractions(env: Any, keys: Sequence[str]) -> None:
    """Has a vector environment gather these keys of its rows' infos as floats.

    Gymnasium takes the first row's type, so after a cost of 0 it would store one of 0.5 as 0.
    """
    gather, names = env._add_info, {key.rpartition(".")[2] for key in keys} | set(keys)

    def as_floats(_: Any, infos: Any, info: dict[str, Any], row: int) -> Any:
        values = {name: np.asarray(info[name]) for name in names & info.keys()}
        floats = {name: x.astype(float)[()] for name, x in values.items() if x.dtype.kind in "biuf"}
        return gather(infos, info | floats, row)

    if keys:
        env._add_info = types.MethodType(as_floats, env)


def choose_mujoco_renderer() -> None:
    """Without a screen, one that needs none. Call before MuJoCo is imported."""
    for backend, library in () if _has_screen() else (("osmesa", "OSMesa"), ("egl", "EGL")):
        if ctypes.util.find_library(library):
            os.environ.setdefault("MUJOCO_GL", backend)


def choose_sdl_drivers() -> None:
    """Without a screen, those that need none. Under "dummy", highway-env draws nothing."""
    warnings.filterwarnings("ignore", module="pygame")  # of its own use of pkg_resources
    if _has_screen():
        return
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if "SDL_VIDEODRIVER" not in os.environ:
        os.environ["SDL_VIDEODRIVER"] = "offscreen"
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        import pygame

        try:
            pygame.display.init()
        except pygame.error:  # pygame 2.1, which TF-Agents asks for, has no other
            os.environ["SDL_VIDEODRIVER"] = "dummy"


def _has_screen() -> bool:
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
