"""evaluate --video: without a screen, with odd frames, and with no effect on the scores."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from forked import forked_succeeds
from PIL import Image
from support import cli, unbroken
from toy_envs import Drift

ORANGE = (200, 100, 0)


class Screen(Drift):
    """As highway-env, it draws nothing under SDL's dummy driver. It pays for what it has drawn."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(length=3)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.render()[0, 0, 0]), *rest

    def render(self):
        import pygame

        pygame.init()
        surface = pygame.Surface((8, 8))
        if os.environ.get("SDL_VIDEODRIVER") != "dummy":
            surface.fill(ORANGE)
        return pygame.surfarray.array3d(surface)


class Painter(Drift):
    def __init__(self, render_mode=None, form="fractions"):
        super().__init__(length=3)
        self.form = form
        self.metadata = {"render_modes": ["ansi" if form in ("text", "strict") else "rgb_array"]}
        assert form != "strict" or render_mode is None

    def render(self):
        picture = np.full((8, 8, 3), ORANGE)
        if self.form == "restless":
            self.point = self.point + self.np_random.normal(size=2).astype(np.float32)
        return {
            "fractions": picture / 255,
            "floats": picture.astype(np.float32),
            "grey": picture[..., 1],
            "growing": np.repeat(picture, 1 + self.steps, 0).tolist(),
            "restless": picture.astype(np.uint8),
            "text": "..x.",
        }[self.form]


def task(name, form=None):
    settings = ["env.id=null", f"env._target_=test_video.{name}", "--episodes=2", "--json"]
    return ["evaluate", unbroken().path, *settings, *[f"env.kwargs.form={form}"] * bool(form)]


def last_frame():
    with Image.open("film.gif") as film:
        film.seek(film.n_frames - 1)
        return np.array(film.convert("RGB"))


@pytest.fixture
def with_a_screen(monkeypatch):
    monkeypatch.setenv("DISPLAY", ":9")  # so that this process's renderers are left alone


def test_pygame_draws_without_a_screen(monkeypatch):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(variable, raising=False)
    found = json.loads(forked_succeeds(*task("Screen"), "--video=film.gif", module="rlhydra"))
    assert found["mean"] == 3 * ORANGE[0] and (last_frame() == ORANGE).all()


@pytest.mark.parametrize("form", ["fractions", "floats", "grey", "growing"])
def test_frames_need_not_be_rgb_bytes_of_one_size(form, with_a_screen):
    assert cli(*task("Painter", form), "--video=film.gif") == 0
    expected = np.full((8, 8, 3), 100 if form == "grey" else ORANGE)
    np.testing.assert_array_equal(last_frame(), expected)


@pytest.mark.parametrize("form", ["text", "strict"])
def test_an_environment_without_the_mode_is_told_so(form, with_a_screen, capsys):
    assert cli(*task("Painter", form), "--video=film.gif") == 2
    assert "no rgb_array among its render_modes, ['ansi']" in capsys.readouterr().err
    assert not list(Path().glob("*film*"))


def test_rendering_that_disturbs_the_environment_changes_no_score(with_a_screen, capsys):
    arguments, episodes = task("Painter", "restless"), []
    for video in ([], ["--video=film.gif"]):
        capsys.readouterr()
        assert cli(*arguments, *video) == 0
        episodes.append(json.loads(capsys.readouterr().out)["episodes"])
    assert episodes[0] == episodes[1]


def test_a_video_replaces_only_an_earlier_one(with_a_screen, capsys):
    for _ in range(2):
        assert cli(*task("Painter", "restless"), "--video=film.gif") == 0
    Path("film.gif").write_text("mine")
    assert cli(*task("Painter", "restless"), "--video=film.gif") == 2
    assert "would overwrite" in capsys.readouterr().err and Path("film.gif").read_text() == "mine"
