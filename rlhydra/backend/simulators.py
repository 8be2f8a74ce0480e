"""Settings of Gymnasium, MuJoCo, ALE and SDL that hold for the whole process."""

import ctypes.util
import logging
import os
import sys
import warnings
from typing import Any

import gymnasium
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
