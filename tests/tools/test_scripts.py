"""rlhydra collect --function: demonstrations from Python code."""

from pathlib import Path

import minari
import numpy as np
import pytest
from support import NUMPY, REPOSITORY, cli, unbroken

SCRIPTS = """
import numpy as np

class Counting:
    steps = 0
    def __call__(self, observation):
        self.steps += 1
        return [np.random.uniform(-0.2, 0.2), self.steps]

def last_allowed(observation, action_mask):
    return np.flatnonzero(action_mask)[-1] - 1  # its actions start at -1

forgets_to_return = lambda observation: None
seven = lambda observation: 7
"""


@pytest.fixture(autouse=True)
def scripts(monkeypatch):
    Path("scripts.py").write_text(SCRIPTS)
    monkeypatch.syspath_prepend(".")
    monkeypatch.syspath_prepend(REPOSITORY / "docs/examples")


def episodes(folder):
    return list(minari.MinariDataset(f"{folder}/data").iterate_episodes())


def test_the_manuals_script_gives_ten_demonstrations_that_reach_the_flag():
    words = "env=gym env.id=MountainCarContinuous-v0 --function swing.policy --episodes 10"
    assert cli("collect", *words.split(), "--out=swings-v0") == 0
    assert [episode.terminations[-1] for episode in episodes("swings-v0")] == [True] * 10
    first = episodes("swings-v0")[0]
    np.testing.assert_array_equal(first.actions[:, 0] > 0, first.observations[:-1, 1] > 0)


def test_a_class_begins_anew_in_each_episode_and_its_draws_follow_the_seed():
    for out in ("a", "b"):
        assert (
            cli(
                "collect",
                unbroken(*NUMPY).path,
                "--function=scripts.Counting",
                "--episodes=2",
                f"--out={out}",
            )
            == 0
        )
    for first, again in zip(episodes("a"), episodes("b"), strict=True):
        np.testing.assert_array_equal(first.actions, again.actions)
        expected = np.minimum(1 + np.arange(len(first)), 10)  # clipped to the bounds
        np.testing.assert_allclose(first.actions[:, 1], expected, rtol=1e-6)


def test_a_mask_beside_the_observation_is_a_second_argument():
    env = ("env=gym", "env.id=careless_envs:Masked-v0", "env.kwargs.form=info")
    assert cli("collect", *env, "--function=scripts.last_allowed", "--steps=30") == 0
    assert sum(map(len, episodes("datasets/scripts_last_allowed-v0"))) == 30


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env=pendulum --function=scripts.forgets_to_return", "gave None and not 1 finite numbers"),
        ("env=cartpole --function=scripts.seven", "gave 7 and not one of [0 1]"),
        ("env=cartpole --function=scripts.nothing", "cannot import scripts.nothing"),
        ("env=cartpole --function=scripts.seven --recipe=eps1 --episodes=2", "use --steps"),
        ("env=cartpole", "needs one run, or --function"),
    ],
)
def test_a_fault_is_named_and_leaves_no_dataset(words, message, capsys):
    assert cli("collect", *words.split(), "--out=out") == 2
    assert message in capsys.readouterr().err and not Path("out").exists()
