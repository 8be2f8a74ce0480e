"""Gymnasium's Box2D tasks."""

from rlhydra.backend.box2d_patch import renew_worlds

renew_worlds()
