"""Gymnasium-Robotics 1.4.2 asks `integer in (enum, enum)`, which MuJoCo 4 answers with False."""

import types

import mujoco
from gymnasium_robotics.utils import mujoco_utils


def mend_joint_types() -> None:
    """Shows that one module a MuJoCo whose joint types are plain integers."""
    joints = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    shown = vars(mujoco) | {"mjtJoint": types.SimpleNamespace(**joints)}
    mujoco_utils.mujoco = types.SimpleNamespace(**shown)
