"""Frames to an MP4 or GIF file as they come, so that memory does not grow with their number."""

import contextlib
import itertools
import logging
import math
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import imageio.v2 as imageio
import numpy as np
from msgspec.structs import replace
from PIL import Image

from rlhydra.backend.simulators import choose_mujoco_renderer, choose_sdl_drivers
from rlhydra.config.schema import Env
from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.factory import RefusedArgumentError
from rlhydra.envs.portable.inspection import rendered, rendering_of
from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.system.outputs import output_file, require_replaceable

AddFrame = Callable[[np.ndarray], None]
_FASTEST_GIF = 50  # frames a second; browsers slow a faster one down
_USUAL_FRAME_RATE = 30
_NO_SCREEN = (
    "Without a screen, MuJoCo needs OSMesa (apt install libosmesa6), or EGL with MUJOCO_GL=egl."
)
log = logging.getLogger(__name__)


class Video(NamedTuple):
    path: Path
    sources: list[Path]  # it is no more readable than these


def prepare_video(path: Path) -> None:
    """Call before the environment is imported."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ConfigError(f"--video: {path.name} ends in neither .mp4 nor .gif")
    if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise ConfigError(
            "--video: MP4 needs ffmpeg (apt install ffmpeg, or conda install -c conda-forge "
            "ffmpeg). A name that ends in .gif needs nothing."
        )
    require_replaceable([path], "--video")
    choose_mujoco_renderer()
    choose_sdl_drivers()


@contextmanager
def naming_render_modes(settings: Env) -> Iterator[None]:
    """Around the making of an instance that renders, which environments refuse in many ways."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RefusedArgumentError) and error.argument == "render_mode":
            raise ConfigError(f"--video: {settings.name} takes no render_mode") from None
        kwargs = {key: value for key, value in settings.kwargs.items() if key != "render_mode"}
        with closing(open_instance(replace(settings, kwargs=kwargs), True)) as plain:
            modes, _ = plain.call(rendering_of)
        raise _refusal(f"making {settings.name} raised {error!r}", _NO_SCREEN, modes) from None


def _refusal(problem: str, cure: str, modes: list[str]) -> ConfigError:
    if "rgb_array" not in modes:
        cure = f"The environment has no rgb_array among its render_modes, {modes}."
    return ConfigError(f"--video: {problem}. {cure}")


@contextmanager
def recording(instance: Any, video: Video) -> Iterator[Callable[[], None]]:
    """Yields a function that adds what the instance now shows to the video."""
    modes, rate = instance.call(rendering_of)
    camera = _Camera(instance, modes)
    write = _gif if video.path.suffix.lower() == ".gif" else _mp4
    with (
        output_file(video.path, "--video", video.sources) as partial,
        write(partial, rate or _USUAL_FRAME_RATE) as add,
    ):
        yield lambda: add(camera.frame())
    if camera.blank:
        driver = os.environ.get("SDL_VIDEODRIVER") == "dummy"
        advice = " Some environments draw nothing under SDL_VIDEODRIVER=dummy; unset it." * driver
        log.warning("Every frame of %s is black.%s", video.path, advice)


class _Camera:
    """Makes RGB bytes of one size from whatever pictures an instance renders."""

    def __init__(self, instance: Any, modes: list[str]) -> None:
        self._instance, self._modes = instance, modes
        self._size: tuple[int, int] | None = None
        self._brightest = 0.0

    @property
    def blank(self) -> bool:
        return not self._brightest

    def frame(self) -> np.ndarray:
        values = self._rendered()
        self._brightest = max(self._brightest, values.max())
        if values.dtype != np.uint8:
            # Floats and flags run from 0 to 1, until one is too bright to have overshot that.
            scale = 255.0 if values.dtype.kind in "fb" and self._brightest < 2 else 1.0
            values = np.clip(values * scale, 0, 255).round().astype(np.uint8)
        picture = Image.fromarray(np.broadcast_to(values, (*values.shape[:2], 3)))
        self._size = self._size or picture.size
        return np.asarray(picture.resize(self._size))

    def _rendered(self) -> np.ndarray:
        """[height, width, 1 or 3]"""
        try:
            given = self._instance.call(rendered)
        except Exception as error:
            raise _refusal(f"render() raised {error!r}", _NO_SCREEN, self._modes) from None
        values = np.asarray(given)
        values = values[..., None] if values.ndim == 2 else values
        if values.ndim != 3 or values.shape[2] not in (1, 3, 4) or values.dtype.kind not in "buif":
            found = f"the shape {np.shape(given)}" if values.ndim else type(given).__name__
            raise _refusal(f"render() gave {found}", "It must be (height, width, 3).", self._modes)
        return np.nan_to_num(values[..., :3])


@contextmanager
def _mp4(path: Path, rate: float) -> Iterator[AddFrame]:
    command = ["ffmpeg", "-y", "-loglevel", "fatal", "-f", "image2pipe", "-c:v", "ppm"]
    command += ["-framerate", str(rate), "-i", "-"]
    # Most players show only this pixel format, which needs even sides.
    command += ["-vf", "pad=ceil(iw/2)*2:ceil(ih/2)*2", "-pix_fmt", "yuv420p"]
    command += ["-f", "mp4", f"file:{path}"]
    with (
        contextlib.suppress(BrokenPipeError),
        subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg,
    ):
        yield lambda frame: Image.fromarray(frame).save(ffmpeg.stdin, "ppm")  # type: ignore[arg-type]
    if ffmpeg.wait():
        raise RlhydraError(f"--video: ffmpeg exited with code {ffmpeg.returncode}")


@contextmanager
def _gif(path: Path, rate: float) -> Iterator[AddFrame]:
    stride, counter = math.ceil(rate / _FASTEST_GIF), itertools.count()
    # Of imageio's GIF writers and Pillow's, this one alone does not hold every frame to the end.
    options: dict[str, Any] = {"format": "GIF-PIL", "quantizer": Image.Quantize.FASTOCTREE}
    with path.open("wb") as file, imageio.get_writer(file, fps=rate / stride, **options) as gif:
        yield lambda frame: None if next(counter) % stride else gif.append_data(frame)
