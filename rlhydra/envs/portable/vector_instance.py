"""A worker's vector environment, as its batch steps it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from rlhydra.envs.portable.factory import Recipe, make_vector_env
from rlhydra.envs.portable.masks import MASK, MaskApart, flat_mask
from rlhydra.envs.portable.randomness import OwnRandomness, OwnSpaces
from rlhydra.envs.portable.saved_state import SavedState
from rlhydra.envs.portable.vector import SAME_STEP, VectorStep, is_atari, seeds_its_rows
from rlhydra.envs.portable.wrappers import layers_of
from rlhydra.errors import ConfigError, EnvError

Column = tuple[np.ndarray, np.ndarray]  # of an info: each row's value, and whether it has one


class VectorInstance:
    """Observations have a row for each environment, and a `mask` that comes apart joins them.

    Calls for one order come between `enter` and `leave`.
    """

    def __init__(self, recipe: Recipe, mask: MaskApart | None, rows: int) -> None:
        self._batch = batch = make_vector_env(recipe, rows)
        self._rows, self._mask, self._base = rows, mask, batch.env.unwrapped
        self._keys = list(dict.fromkeys([*recipe.info_metrics, *recipe.extras]))
        self._seeds_rows = seeds_its_rows(batch.env)
        inner = self._base.envs if isinstance(self._base, SyncVectorEnv) else []
        self._row_spaces = list(map(OwnSpaces, inner))
        self._spaces = None if self._seeds_rows else OwnSpaces(batch.env)
        self._saved = None if self._seeds_rows else SavedState(list(layers_of(batch.env)))
        if mask and mask.source == "method" and batch.mode == SAME_STEP:
            raise ConfigError(
                "env.vector=true: under SameStep, action_masks() cannot give the mask of an "
                f"episode's final observation. Put the mask into the observation, as {MASK}."
            )

    def traits(self) -> tuple[str, bool]:
        """Its autoreset mode, and whether it takes seeds for single rows."""
        return self._batch.mode, self._seeds_rows

    def enter(self, seed: int) -> None:
        """Gives it a state of the global generators, and seeds its spaces."""
        self._randomness = OwnRandomness(seed)
        self._randomness.swap()
        if self._spaces:
            self._spaces.seed(seed)

    def leave(self) -> None:
        self._randomness.swap()

    def reset(self, seed: int) -> Any:
        return self._first(*self._batch.reset(seed=seed), np.ones(self._rows, bool))

    def reset_rows(self, rows: Sequence[int], seeds: Sequence[int] | None) -> Any:
        """The other rows of the result are to be ignored."""
        chosen, seed = np.zeros(self._rows, bool), None
        chosen[rows] = True
        if seeds is not None:
            seed = self._as_it_takes(dict(zip(rows, seeds)))
        options = None if chosen.all() and seeds else {"reset_mask": chosen.copy()}
        return self._first(*self._batch.reset(seed=seed, options=options), chosen)

    def step(self, actions: Any) -> tuple[Any, ...]:
        """Observations, the first ones of rows that were reset in this step or else None, rewards,
        the rewards beneath the wrappers or else None, both flags, and a `Column` for each key.
        """
        step, monitor = self._batch.step(actions), self._batch.monitor
        observation, first = step.observation, step.first_observation
        if self._mask:
            ended = step.terminated | step.truncated
            observation = self._with_mask(
                observation, self._at_the_end(step, MASK, self._masks), ~ended
            )
            first = first if first is None else self._first(first, step.info, ended)
        columns = {key: self._at_the_end(step, key, self._numbers) for key in self._keys}
        raw = monitor and monitor.last[1]
        return observation, first, step.reward, raw, step.terminated, step.truncated, columns

    def state(self) -> bytes:
        assert self._saved is not None
        return self._saved.take()

    def load(self, state: bytes) -> bool:
        assert self._saved is not None
        self._batch.reset(seed=1)  # which makes the attributes that its constructor left out
        return self._saved.restore(state)

    def close(self) -> None:
        self._batch.env.close()

    def _as_it_takes(self, seeds: Mapping[int, int]) -> Any:
        for row, seed in seeds.items() if self._row_spaces else ():
            self._row_spaces[row].seed(seed)
        if is_atari(self._base):
            return np.array([seeds[row] for row in sorted(seeds)])
        return [seeds.get(row) for row in range(self._rows)]

    def _first(self, observation: Any, info: Mapping[str, Any], rows: np.ndarray) -> Any:
        if not self._mask:
            return observation
        return self._with_mask(observation, self._masks(info, MASK), rows)

    def _with_mask(self, observation: Any, column: Column, needed: np.ndarray) -> Any:
        masks, present = column
        if (needed & ~present).any():
            raise EnvError(f"a step has no {MASK} for every row, as the first reset had")
        return {MASK: np.where(present[:, None], masks, 1), "observation": observation}

    def _at_the_end(self, step: VectorStep, key: str, read: Any) -> Column:
        """For a row that was reset in this step, it is in the final info."""
        values, present = read(step.info, key)
        if step.first_observation is None:
            return values, present
        if step.final_info is None and key != MASK:
            raise EnvError(
                f"an episode ended without info['final_info'], which must hold its {key}"
            )
        finals, has_final = read(step.final_info or {}, key)
        ended = step.terminated | step.truncated
        values = values if present.any() else np.zeros_like(finals)
        if has_final.any():
            values[ended] = finals[ended]
        return values, np.where(ended, has_final, present)

    def _numbers(self, info: Mapping[str, Any], key: str) -> Column:
        values, present = _looked_up(info, key, self._rows)
        if not present.any():
            return np.zeros(self._rows), present
        try:
            if getattr(values, "dtype", None) == np.dtype(object):
                present = present & [value is not None for value in values]
                blank = np.zeros_like(values[present.argmax()], float)
                values = [value if has else blank for value, has in zip(values, present)]
            array = np.array(values, float)
        except (TypeError, ValueError):
            raise EnvError(
                f"info[{key!r}] is {values!r:.80}, and not an array of numbers"
            ) from None
        if array.shape[:1] != (self._rows,):
            raise EnvError(
                f"info[{key!r}] has the shape {array.shape}, and no row for each of {self._rows}"
            )
        return array, present

    def _masks(self, info: Mapping[str, Any], key: str) -> Column:
        assert self._mask is not None
        values, present = _looked_up(info, key, self._rows)
        if self._mask.source == "method":
            values, present = self._asked_for_masks(), np.ones(self._rows, bool)
        if not present.any():
            return np.ones((self._rows, self._mask.size)), present
        return _flat_masks(values, self._rows, self._mask.size).astype(float), present

    def _asked_for_masks(self) -> Any:
        for layer in layers_of(self._batch.env):
            if hasattr(layer, "action_masks"):
                return layer.action_masks()
            if isinstance(layer, (SyncVectorEnv, AsyncVectorEnv)):
                return np.array(list(map(flat_mask, layer.call("action_masks"))))
        raise EnvError("the environment has lost its method action_masks")


def _looked_up(info: Any, name: str, rows: int) -> tuple[Any, np.ndarray]:
    """`a.b` is a key of that name, or else b within a. A key `_NAME` says which rows have NAME."""
    outer, dot, inner = name.partition(".")
    if name in info:
        return info[name], np.array(info.get(f"_{name}", np.ones(rows)), bool)
    if dot and isinstance(info.get(outer), Mapping):
        values, present = _looked_up(info[outer], inner, rows)
        return values, present & np.array(info.get(f"_{outer}", True), bool)
    return None, np.zeros(rows, bool)


def _flat_masks(masks: Any, rows: int, size: int) -> np.ndarray:
    if isinstance(masks, Mapping):
        masks = tuple(masks[key] for key in sorted(masks) if not key.startswith("_"))
    if isinstance(masks, tuple):
        return np.hstack([_flat_masks(part, rows, size) for part in masks])
    if (masks := np.asarray(masks)).dtype == np.dtype(object):
        return np.array([np.ones(size) if mask is None else flat_mask(mask) for mask in masks])
    return masks.reshape(rows, -1)
