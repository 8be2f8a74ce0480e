"""Gymnasium-Robotics 1.4.2 asks `integer in (enum, enum)`, which MuJoCo 4 answers with False.

Once this is imported, the module that asks sees a MuJoCo whose joint types are plain integers.
"""

from types import SimpleNamespace

import mujoco
from gymnasium_robotics.utils import mujoco_utils

_joints = {name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
mujoco_utils.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": SimpleNamespace(**_joints)})
