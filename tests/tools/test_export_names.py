"""Keys that TensorFlow would refuse or take for one name, in saved policies and in every export."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from support import cli, fitted, replayed_return, unbroken

from rlhydra.policies import EXPORT_FORMATS

KEYS = ("V", "arm/pos", "arm_pos", "größe", "left hand", "v")


class Clashing(gymnasium.Env):
    """Each key has its own values and each action its own pay, so a mix-up changes the return."""

    observation_space = Dict({key: Box(-1, 1, (1,)) for key in KEYS})
    action_space = Dict({key: Box(-1, 1, (1,)) for key in "aA"})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        self.steps += 1
        return self.show(), float(action["a"][0] - 3 * action["A"][0]), False, self.steps == 5, {}

    def show(self):
        return {key: self.np_random.uniform(-1, 1, 1).astype(np.float32) for key in KEYS}


@pytest.mark.parametrize("kind", EXPORT_FORMATS)
def test_clashing_keys_train_and_export_under_names_that_the_export_lists(kind):
    task = ("env.id=null", "env._target_=test_export_names.Clashing")
    wrapper = "gymnasium.wrappers.RecordEpisodeStatistics"
    short = ("train.env_steps=100", "eval.every=0", f"env.wrappers=[{{_target_:{wrapper}}}]")
    run = unbroken(*fitted("ppo"), *task, *short)
    assert cli("export", run.path, "--out=out", f"--format={kind}") == 0
    for folder in (run.path, "out"):
        assert replayed_return(run, folder) == pytest.approx(run.manifest().eval_return, rel=1e-4)
    listed = json.loads(Path("out/policy.json").read_text())
    assert listed["inputs"] == {
        "observation_v_0": ["V"],
        "observation_arm_pos_1": ["arm/pos"],
        "observation_arm_pos_2": ["arm_pos"],
        "observation_gr__e_3": ["größe"],
        "observation_left_hand_4": ["left hand"],
        "observation_v_5": ["v"],
    }
    assert listed["outputs"] == {"action_a_0": ["A"], "action_a_1": ["a"]}
    assert listed["wrappers"] == [wrapper]
    if kind == "onnx":
        page = Path("out/README.md").read_text()
        assert "| `observation_arm_pos_1` | input | batch, 1 | float32 | ['arm/pos'] |" in page
        assert f"you must apply them: {wrapper}." in page
