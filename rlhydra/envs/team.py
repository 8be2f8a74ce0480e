"""Converts between each agent's own values and those that all agents share; see team_spaces.py."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlhydra.envs.actions import Continuous, Discrete, by_part
from rlhydra.envs.portable.masks import MASK, flat_mask
from rlhydra.envs.spaces import AGENT, OWN, STATE, Leaf, Spaces
from rlhydra.envs.team_spaces import by_shared_path, padded
from rlhydra.errors import EnvError


class Team:
    """An `agent` is a place among the members."""

    def __init__(self, spaces: Spaces) -> None:
        assert spaces.agents is not None
        self.members, self._spaces = spaces.agents.members, spaces
        self._is_stacked = spaces.agents.state == "observations"
        self._sources = list(map(by_shared_path, self.members))
        self._own = [leaf for leaf in spaces.leaves if leaf.path[0] != STATE]
        self._of_state = spaces.leaves[len(self._own) :]
        self._is_alike = [member.action == spaces.action for member in self.members]

    def observation(self, agent: int, observation: Any, info: Any, acts: bool) -> list[Any]:
        """An array for each leaf but those of the state. They may be the environment's own."""
        arrays: list[Any] = []
        try:
            for leaf in self._own:
                if leaf.path[0] == OWN:
                    arrays.append(self._padded(leaf.path, leaf.shape, agent, observation))
                elif leaf.path[0] == AGENT:
                    arrays.append(np.int32(agent))
                else:
                    seen, told = (observation, info) if self.members[agent].mask else (None, None)
                    allowed = self.allowed(agent, seen, told, acts)
                    arrays.append(padded(allowed.astype(np.float32), leaf.shape[0]))
        except EnvError as error:
            raise EnvError(f"for the agent {self.members[agent].name}, {error}") from None
        return arrays

    def state(self, state: Any) -> list[np.ndarray]:
        """An array for each of its leaves."""
        if self._is_stacked:
            return [self._stack(leaf, state) for leaf in self._of_state]
        return [leaf.view({STATE: state}) for leaf in self._of_state]

    def allowed(self, agent: int, observation: Any, info: Any, acts: bool = True) -> np.ndarray:
        """Among its own choices. Without a mask, or with an empty one at its end, all are."""
        counts = self.members[agent].action.counts
        holder = next((x for x in (observation, info) if isinstance(x, Mapping) and MASK in x), {})
        if holder.get(MASK) is None:
            return np.ones(sum(counts), bool)
        if len(allowed := flat_mask(holder[MASK]) != 0) != sum(counts):
            raise EnvError(
                f"the action mask has {len(allowed)} entries, and the actions have {sum(counts)} "
                "choices. env.action_masks=false ignores it."
            )
        parts = by_part(allowed[None], counts) if len(counts) > 1 else [allowed]
        if all(part.any() for part in parts):
            return allowed
        if acts:
            raise EnvError("the action mask allows nothing")
        return np.ones(sum(counts), bool)

    def action(self, agent: int, shared: Any) -> Any:
        """In the agent's own space."""
        own = self.members[agent].action
        if self._is_alike[agent]:
            return shared
        if isinstance(own, Continuous):
            return own.to_env(shared[None, : own.size])[0]
        assert isinstance(own, Discrete)
        if shared >= own.count:
            raise EnvError(
                f"the policy ignores its action mask: it chose action {shared} for the agent "
                f"{self.members[agent].name}, which has only {own.count}"
            )
        return shared + own.start

    def random_action(
        self, agent: int, observation: Any, info: Any, rng: np.random.Generator
    ) -> Any:
        """A legal one, in the agent's own space."""
        own = self.members[agent].action
        allowed = self.allowed(agent, observation, info)[None] if own.counts else None
        return own.to_env(own.sample(rng, 1, allowed))[0]

    def _padded(self, path: Any, shape: tuple[int, ...], agent: int, observation: Any) -> Any:
        values = self._sources[agent][path].view(observation)
        return values if values.shape == shape else padded(values, math.prod(shape))

    def _stack(self, leaf: Leaf, observations: Mapping[int, Any]) -> np.ndarray:
        """An agent that is absent has the lowest choices, and otherwise zeros."""
        stack = np.zeros(leaf.shape, leaf.dtype)
        if leaf.choices:
            stack[...] = np.reshape(leaf.choices[0], leaf.shape)
        for agent, seen in observations.items():
            if seen is not None:
                stack[agent] = self._padded((OWN, *leaf.path[1:]), leaf.shape[1:], agent, seen)
        return stack
