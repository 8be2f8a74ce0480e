"""A saved or exported policy, one observation at a time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from rlhydra.envs.actions import by_part
from rlhydra.envs.portable.masks import MASK, flat_mask
from rlhydra.envs.portable.nests import identifiers, nested
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.team import Team
from rlhydra.errors import EnvError


class Policy(ABC):
    """What `rlhydra.load_policy` gives. It keeps its own memory between calls, if it has one."""

    def __init__(self, folder: Path, spaces: dict[str, Any]) -> None:
        self.spaces = msgspec.convert(spaces, Spaces)
        self._team = Team(self.spaces) if self.spaces.agents else None
        self._open(folder)
        self.reset()

    def reset(self) -> None:
        """Call when an episode begins."""
        self._states: dict[int, Any] = {}  # of each agent

    def act(self, observation: Any, action_mask: Any = None, agent: Any = None) -> Any:
        """The greedy action, in the environment's bounds, for an observation as it gives it.

        `action_mask` is for an environment that gives it in `info` or by `action_masks()`.
        `agent` is for a PettingZoo environment, and names the one whose observation this is.
        """
        if self._team:
            return self._act_for(self._team, str(agent), observation, action_mask)
        if agent is not None:
            raise EnvError("this policy is for an environment with one agent, and takes no name")
        if action_mask is not None:
            if not self.spaces.mask_is_apart:
                raise EnvError("this policy takes no action_mask beside its observation")
            observation = {MASK: flat_mask(action_mask), "observation": observation}
        elif self.spaces.mask_is_apart and not (
            isinstance(observation, dict) and MASK in observation
        ):
            raise EnvError("this policy obeys a mask: call act(observation, action_mask)")
        return self.act_on_leaves(self.spaces.split(observation))

    def act_on_leaves(self, leaves: Sequence[np.ndarray], memory: int = 0) -> Any:
        """As the network sees and acts: with an array for each of `spaces.leaves`."""
        leaves = [np.asarray(leaf)[None] for leaf in leaves]
        allowed = self.spaces.allowed(leaves)
        if allowed is not None and not all(
            map(np.any, by_part(allowed, self.spaces.action.counts))
        ):
            raise EnvError("the action mask allows nothing")
        state = self._states[memory] if memory in self._states else self._initial_state()
        parts, self._states[memory] = self._step(leaves, state)
        return nested(self.spaces.action.paths, [np.asarray(rows)[0] for rows in parts])

    def _act_for(self, team: Team, name: str, observation: Any, action_mask: Any) -> Any:
        names = [member.name for member in team.members]
        if name not in names:
            raise EnvError(f"call act(observation, agent=NAME), with one of {', '.join(names)}")
        if team.members[at := names.index(name)].mask == "info":
            if action_mask is None:
                raise EnvError(
                    "this policy obeys a mask: call act(observation, action_mask, agent)"
                )
        elif action_mask is not None:
            raise EnvError("this policy takes no action_mask beside its observation")
        leaves = team.observation(at, observation, {MASK: action_mask}, acts=True)
        return team.action(at, self.act_on_leaves(leaves, at))

    @abstractmethod
    def _open(self, folder: Path) -> None: ...

    @abstractmethod
    def _initial_state(self) -> Any: ...

    @abstractmethod
    def _step(self, leaves: list[np.ndarray], state: Any) -> tuple[list[Any], Any]:
        """From the observation's leaves to the action's parts, each [1, ...]."""

    def _inputs(self, leaves: list[np.ndarray]) -> dict[str, np.ndarray]:
        """By their names in an export's signature."""
        return dict(zip(self.spaces.input_names, leaves, strict=True))

    def _parts(self, outputs: Mapping[str, Any]) -> list[Any]:
        return [outputs[name] for name in identifiers("action", self.spaces.action.paths)]
