"""Fast, exactly resumable reinforcement-learning experiments."""

from rlhydra.policies.loading import load_policy

__all__ = ["load_policy"]
