"""rlhydra evaluate, and its videos."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import toy_envs
from forked import forked, forked_succeeds
from PIL import Image
from scipy import stats
from support import cli, needs, unbroken

import rlhydra
from rlhydra.runs.directory import RunDirectory
from rlhydra.seeding import evaluation_episode_seed

FILMED = ["env.id=toy_envs:Filmed-v0", "env.kwargs.length=8"]
SNAPSHOTS = ("checkpoint.policy_snapshots=true", "env.eval_kwargs.length=3")


@pytest.fixture
def evaluate(capsys):
    def evaluate(run, *arguments):
        capsys.readouterr()
        assert cli("evaluate", run.path, "--json", *arguments) == 0
        return json.loads(capsys.readouterr().out)

    return evaluate


def test_scores_are_those_of_the_policy_on_seeds_that_the_run_never_used(evaluate):
    run = unbroken()
    found = evaluate(run, "--episodes", 6)
    seeds = {episode["seed"] for episode in found["episodes"]}
    assert len(seeds) == 6 and all(seed % 2 for seed in seeds)  # training's are even
    assert not seeds & {evaluation_episode_seed(0, episode) for episode in range(100)}
    policy, env, returns = rlhydra.load_policy(run.path), toy_envs.Drift(), []
    for episode in found["episodes"]:
        observation, total, over = env.reset(seed=episode["seed"])[0], 0, False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy.act(observation))
            total, over = total + reward, terminated or truncated
        returns.append(total)
    assert [episode["return"] for episode in found["episodes"]] == returns
    assert found["mean"] == pytest.approx(np.mean(returns))
    interval = stats.ttest_1samp(returns, 0).confidence_interval()
    assert (found["ci_low"], found["ci_high"]) == pytest.approx(interval)
    other = evaluate(run, "--episodes=1", "--seed=1")
    assert other["episodes"][0]["seed"] not in seeds and other["ci_low"] is None


def test_policies_by_name_and_an_override_that_beats_eval_kwargs(evaluate):
    run = unbroken(*SNAPSHOTS)
    early, latest = evaluate(run, "--policy=300"), evaluate(run)
    assert (early["env_steps"], latest["env_steps"]) == (300, 600)
    assert early["mean"] != latest["mean"] and evaluate(run, "--policy=best") in (
        early | {"policy": "best"},
        latest | {"policy": "best"},
    )
    assert {episode["episode_length"] for episode in latest["episodes"]} == {3}
    shortened = evaluate(run, "env.kwargs.length=2")
    assert {episode["episode_length"] for episode in shortened["episodes"]} == {2}


def test_a_policy_that_a_live_run_replaces_meanwhile_is_not_mixed_up(evaluate, monkeypatch):
    run = RunDirectory(shutil.copytree(unbroken(*SNAPSHOTS).path, "run"))
    expected, best, copy = evaluate(run), run.policy / "best", shutil.copyfile
    shutil.copytree(run.policy / "300", best, dirs_exist_ok=True)

    def copy_and_replace(source, target, **options):
        copy(source, target, **options)
        if Path(source) == best / "policy.json" and (run.policy / "600").exists():
            best.rename("replaced")
            (run.policy / "600").rename(best)

    monkeypatch.setattr(shutil, "copyfile", copy_and_replace)
    assert evaluate(run, "--policy=best") == expected | {"policy": "best"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy=7"], "has no policy 7; it has best, latest"),
        (["agent.gamma=1"], "only env=NAME, env.KEY=VALUE and"),
        (["env.kwarg.length=1"], "env.kwarg: no such key"),
        (["env=pendulum"], "the policy needs"),
        (["--video=a.avi"], "neither .mp4 nor .gif"),
        (["--video=a.gif"], "takes no render_mode"),
        (["--video=a.mp4"], "apt install ffmpeg"),
    ],
)
def test_bad_requests_name_their_cause(arguments, message, capsys, monkeypatch):
    run = unbroken()
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("DISPLAY", ":9")  # so that this process's renderer is left alone
    assert cli("evaluate", run.path, *arguments) in (1, 2)
    assert message in capsys.readouterr().err
    assert not list(Path().glob("*a.*"))


@pytest.mark.parametrize("name", ["-é '%d.gif", pytest.param("-é '%d.mp4", marks=needs("ffmpeg"))])
def test_memory_is_flat_over_many_episodes_of_video(name, evaluate, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":9")
    memory = ["env.info_metrics.memory=last", "env.replayable=false"]  # or a second play is scored
    found = evaluate(unbroken(), *FILMED, *memory, "--episodes=25", f"--video={name}")
    used = [episode["memory"] for episode in found["episodes"]]
    assert max(used[5:]) - used[4] < 15e6  # the frames of those episodes are 65 MB
    if name.endswith("gif"):
        with Image.open(name) as film:
            film.seek(3)
            assert film.convert("RGB").getpixel((9, 9)) == (200, 60, 0)
            assert (film.n_frames, film.size, film.info["duration"]) == (225, (401, 301), 40)
    else:
        ask = "ffprobe -v error -show_entries stream=nb_frames,width,duration -of csv=p=0"
        facts = subprocess.check_output([*ask.split(), found["video"]], text=True)
        assert facts.strip() == "402,9.000000,225"


def test_mujoco_is_filmed_without_a_screen_or_the_error_says_what_to_install(monkeypatch):
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(variable, raising=False)
    arguments = ["evaluate", unbroken().path, "env.id=careless_envs:Cheetah-v0", "--episodes=1"]
    arguments += ["--video", "cheetah.gif"]
    assert "Mean return" in forked_succeeds(*arguments, module="rlhydra")
    with Image.open("cheetah.gif") as film:
        assert film.n_frames == 4 and np.array(film.convert("L")).std() > 20
    before = shutil.copy("cheetah.gif", "before.gif")
    blind = forked(*arguments, module="rlhydra", MUJOCO_GL="glfw")
    assert blind.returncode == 2 and "apt install libosmesa6" in blind.stderr
    assert Path("cheetah.gif").read_bytes() == Path(before).read_bytes()
