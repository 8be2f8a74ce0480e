"""Frames to an MP4 or GIF file as they come, so that memory does not grow with their number."""

import contextlib
import ctypes.util
import os
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

from rlhydra.errors import ConfigError, RlhydraError

AddFrame = Callable[[np.ndarray], None]
_FASTEST_GIF = 50  # frames a second; browsers slow a faster one down


def prepare_rendering() -> None:
    """Without a screen, chooses renderers that need none. Call before MuJoCo is imported."""
    warnings.filterwarnings("ignore", module="pygame")  # of its own use of pkg_resources
    if os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    for backend, library in (("osmesa", "OSMesa"), ("egl", "EGL")):
        if ctypes.util.find_library(library):
            os.environ.setdefault("MUJOCO_GL", backend)


def check_video(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ConfigError(f"--video: {path.name} ends in neither .mp4 nor .gif")
    if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise ConfigError(
            "--video: MP4 needs ffmpeg (apt install ffmpeg, or conda install -c conda-forge "
            "ffmpeg). A name that ends in .gif needs nothing."
        )


@contextmanager
def video_file(path: Path, rate: float) -> Iterator[AddFrame]:
    """Yields a function that takes each RGB frame. The file appears once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise ConfigError(f"--video: {error}") from None
    try:
        with (_gif if path.suffix.lower() == ".gif" else _mp4)(partial, rate) as add:
            yield add
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
    # Pillow's own save holds every frame until the end.
    stride, seen = int(np.ceil(rate / _FASTEST_GIF)), 0

    def add(frame: np.ndarray) -> None:
        nonlocal seen
        if seen % stride == 0:
            image = Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
            if not seen:
                file.writelines(GifImagePlugin.getheader(image, info={"loop": 0})[0])
            duration = 1000 * stride / rate
            parts = GifImagePlugin.getdata(image, duration=duration, include_color_table=True)
            file.writelines(parts)
            parts.clear()  # the list belongs to a class, which only a full collection frees
        seen += 1

    with path.open("wb") as file:
        yield add
        file.write(b";")
