"""What replay buffers share: making whole items of steps that arrive in blocks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlhydra.buffers.base import Buffer, BufferContext
from rlhydra.buffers.items import Items, Steps, episode_ends, join
from rlhydra.buffers.room import require_memory
from rlhydra.envs.episodes import Segment
from rlhydra.system.arrays import from_bytes, to_bytes

_FILE = "pending_steps.msgpack"


class Replay(Buffer):
    """An item is a sequence, or a transition that sums k <= n rewards within its episode.

    A transition's discount is gamma^(k-1), or 0 after a termination; agents multiply by gamma
    once more, as TF-Agents' do. So a time limit bootstraps from the true final observation.
    """

    def __init__(self, context: BufferContext, capacity: int, n_step: int) -> None:
        self._items = Items(context)
        self._width = self._items.format.width
        self._batch_items = context.items(context.batch_size or capacity)
        self._capacity = context.items(capacity)
        self._most_held = (
            self._capacity if context.whole_episodes else min(self._capacity, context.budget)
        )
        require_memory(self._most_held, self._width)
        self._gamma = context.gamma
        self._n_step = n_step
        # Each environment's last steps, which do not make a whole item yet.
        self._pending: list[Steps | None] = [None] * context.num_envs

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(to_bytes(self._pending))

    def load(self, folder: Path) -> None:
        self._pending = from_bytes((folder / _FILE).read_bytes(), list[Steps | None])

    def _completed_rows(self, segments: Sequence[Segment]) -> np.ndarray:
        cut = self._items.sequence_rows if self._items.length else self._transition_rows
        completed = []
        for env, segment in enumerate(segments):
            steps, pending = self._items.steps(segment), self._pending[env]
            steps = join([pending, steps]) if pending else steps
            rows, used = cut(steps, episode_ends(steps))
            left = used < len(steps["reward"])
            self._pending[env] = (
                {name: values[used:] for name, values in steps.items()} if left else None
            )
            completed.append(rows)
        return np.concatenate(completed)

    def _transition_rows(self, steps: Steps, ends: np.ndarray) -> tuple[np.ndarray, int]:
        last = np.arange(len(ends))
        reward = steps["reward"].copy()
        for offset in range(1, self._n_step):
            goes_on = ~ends[last] & (last + 1 < len(ends))
            last += goes_on
            reward += goes_on * self._gamma**offset * steps["reward"][last]
        extra_steps = last - np.arange(len(ends))
        used = int(np.sum(ends[last] | (extra_steps == self._n_step - 1)))
        values = steps | {name: steps[name][last] for name in self._items.next}
        values |= {"reward": reward, "discount": self._gamma**extra_steps * steps["discount"][last]}
        return self._items.format.pack({name: array[:used] for name, array in values.items()}), used
