"""Gymnasium-Robotics, whose Fetch tasks have goals for `buffer=her`."""

from rlhydra.backend.robotics_patch import mend_joint_types

mend_joint_types()
