"""The manual's import path for what a new agent's constructor and update need."""

from rlhydra.agents.updating import step_counter
from rlhydra.backend.optimizers import adam
from rlhydra.networks.structure import follow

__all__ = ["adam", "follow", "step_counter"]
