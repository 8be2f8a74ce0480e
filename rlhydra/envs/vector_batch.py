"""A vector environment as a batch for training, checked and summed up for all rows at once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from rlhydra.envs.batch import EnvBatch
from rlhydra.envs.episodes import Summary
from rlhydra.envs.opening import open_instance
from rlhydra.envs.portable.infos import extra_in
from rlhydra.envs.portable.vector import DISABLED, NEXT_STEP
from rlhydra.errors import EnvError, EnvLostError
from rlhydra.system.arrays import all_finite, from_bytes, to_bytes

_SUSPECT_FINALS = 8  # in a row, which chance does not explain
_FOLDS: dict[str, Any] = {
    "last": lambda old, new: new,
    "max": np.maximum,
    "sum": np.add,
    "mean": np.add,
}


class VectorBatch(EnvBatch):
    """All rows step together. Call `open`, and the rest within `drawing_from`.

    If it `seeds_rows`, each episode is begun with a seed of its own, as a single environment's is.
    Otherwise it is seeded once, and `go_on` takes up the episodes that it begins by itself. Under
    NextStep, that takes a row one step, in which it is not `playing`.
    """

    _instance: Any = None
    _suspect_finals: Any = 0

    def open(self, rows: int) -> None:
        if self._instance is None:
            self._instance = open_instance(self._config.env, False, self.spaces, rows)
        super().open(rows)
        self._mode, self.seeds_rows = self._instance.traits()
        self.resets_by_stepping = self._mode == NEXT_STEP and not self.seeds_rows
        self.is_seeded = self._has_raw_rewards = False
        self._whole = [replace(leaf, shape=(rows, *leaf.shape)) for leaf in self.spaces.leaves]
        self._first = list(map(np.zeros_like, self.observation))  # of episodes that it has begun
        # Of each row's episode: its return, its raw one, and each metric with its count of steps.
        self._totals = np.zeros((2 + 2 * len(self._metrics), rows))

    @contextmanager
    def drawing_from(self, seed: int) -> Iterator[None]:
        """For what it draws from the global generators and from its spaces."""
        self._instance.enter(seed)
        try:
            yield
        finally:
            with suppress(EnvLostError):
                self._instance.leave()

    def begin(self, rows: Sequence[int], seeds: Sequence[int]) -> None:
        """The first call names every row."""
        self._begun(rows, self._arrays(self._instance.reset_rows(rows, seeds)))

    def seed(self, seed: int) -> None:
        self._begun(range(len(self)), self._arrays(self._instance.reset(seed)))

    def go_on(self, rows: Sequence[int]) -> None:
        if self._mode == NEXT_STEP:
            if ready := [r for r in rows if not (self.terminated[r] or self.truncated[r])]:
                self._begun(ready, self.observation)
        elif self._mode == DISABLED:
            first = self._arrays(self._instance.reset_rows(rows, None))
            for leaf, old, new in zip(self.spaces.leaves, self.observation, first, strict=True):
                if not (self.spaces.is_mask(leaf) or (old == new)[self.playing].all()):
                    raise EnvError(
                        "autoreset_mode is Disabled, but reset changed rows that "
                        "options['reset_mask'] leaves out"
                    )
            self._begun(rows, first)
        else:
            self._begun(rows, self._first)

    def step(self, rows: Sequence[int], env_actions: Any) -> None:
        observation, first, reward, raw, terminated, truncated, columns = self._instance.step(
            env_actions
        )
        self.on_step()
        self.steps += self.playing
        shown = self._arrays(observation)
        if first is not None:
            self._first = list(map(np.copy, self._arrays(first)))
            # Where we reset each row ourselves, only a time limit's final observation matters.
            ends = truncated & ~terminated if self.seeds_rows else truncated | terminated
            self._check_finals(shown, np.flatnonzero(ends))
        for values, new in zip(self.observation, shown, strict=True):
            values[...] = new
        if not all_finite(reward):
            row = int(np.isfinite(reward).argmin())
            raise self._not_finite("the reward", reward[row], row)
        ended, self._has_raw_rewards = terminated | truncated, raw is not None
        if (
            len(rows) < len(self)
            and (ended | (reward if raw is None else raw).astype(bool))[~self.playing].any()
        ):
            raise EnvError(
                "autoreset_mode is NextStep, but the step after an episode's last had a reward or "
                "a flag. That step must only reset the row. Wrappers that change rewards belong in "
                "env.train_wrappers."
            )
        self.reward[:], self.terminated[:], self.truncated[:] = reward, terminated, truncated
        self._totals[0] += reward
        if raw is not None:
            self._totals[1] += raw
        if columns:
            self._read_infos(columns)
        self.playing &= ~ended
        self._check_observations()

    def summary(self, row: int) -> Summary:
        paid, raw, *metrics = self._totals[:, row].tolist()
        summary = {"return": paid, "episode_length": float(self.steps[row])}
        if self._has_raw_rewards:
            summary["raw_return"] = raw
        for (name, how), value, count in zip(
            self._metrics.items(), metrics[::2], metrics[1::2], strict=True
        ):
            self._require_metric(name, count)
            summary[name] = value / count if how == "mean" else value
        return summary

    def state(self) -> bytes:
        """All that it needs to go on, unless it `seeds_rows`."""
        return to_bytes((self._instance.state(), self._own_arrays()))

    def load(self, state: bytes) -> bool:
        """Returns False if it cannot be brought there, as from a batch with other rows."""
        theirs, arrays = from_bytes(state, tuple[bytes, list[np.ndarray]])
        if [x.shape for x in arrays] != [x.shape for x in self._own_arrays()]:
            return False
        if not self._instance.load(theirs):
            return False
        for own, saved in zip(self._own_arrays(), arrays, strict=True):
            own[...] = saved
        self.is_seeded = True
        return True

    def close(self) -> None:
        if self._instance:
            self._instance.close()

    def _own_arrays(self) -> list[np.ndarray]:
        flags = self.playing, self.terminated, self.truncated
        return [self.steps, self._totals, *flags, *self.observation, *self._first]

    def _arrays(self, observation: Any) -> list[np.ndarray]:
        return [leaf.view(observation) for leaf in self._whole]

    def _begun(self, rows: Sequence[int], first: Sequence[np.ndarray]) -> None:
        chosen = np.array(rows)
        if first is not self.observation:
            for values, new in zip(self.observation, first, strict=True):
                values[chosen] = new[chosen]
        self.steps[chosen], self.playing[chosen], self._totals[:, chosen] = 0, True, 0
        self.is_seeded = True
        self._check_observations()

    def _check_finals(self, finals: Sequence[np.ndarray], rows: np.ndarray) -> None:
        """Until one episode's final observation has differed from the next one's first."""

        def equal(others: Sequence[np.ndarray], row: int) -> bool:
            leaves = zip(self.spaces.leaves, finals, others, strict=True)
            return all(self.spaces.is_mask(x) or (a[row] == b[row]).all() for x, a, b in leaves)

        for row in rows if self._suspect_finals is not None else ():
            if not equal(self._first, row):
                self._suspect_finals = None
                return
            self._suspect_finals += not equal(self.observation, row)
        if (self._suspect_finals or 0) >= _SUSPECT_FINALS:
            raise EnvError(
                "info['final_obs'] is always the next episode's first observation. It must be a "
                "copy from before the rows are reset, and step must return those from after. If "
                "the two are really equal, choose another autoreset_mode."
            )

    def _read_infos(self, columns: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        for at, (name, how) in enumerate(self._metrics.items(), 1):
            (values, present), (total, count) = columns[name], self._totals[2 * at : 2 * at + 2]
            rows = np.flatnonzero(present & self.playing)
            if values.size != len(self):
                raise EnvError(f"info[{name!r}] has the shape {values.shape}, and is no number")
            for row in rows[~np.isfinite(new := values.ravel()[rows])]:
                raise EnvError(
                    f"info[{name!r}] at step {self.steps[row]} of an episode is {values[row]}"
                )
            total[rows] = np.where(count[rows], _FOLDS[how](total[rows], new), new)
            count[rows] += 1
        for name, column in self._extras.items():
            values, present = columns[name]
            sound = present & (values.shape == column.shape)
            sound &= (np.abs(values) <= np.finfo(np.float32).max).reshape(len(self), -1).all(1)
            for row in np.flatnonzero(self.playing & ~sound):  # which names the fault
                extra_in(
                    {name: values[row]} if present[row] else {},
                    name,
                    self.steps[row],
                    column.shape[1:],
                )
            if self.playing.any():
                column[self.playing] = values[self.playing]
