"""Turns environments' steps into packed n-step transitions, and those into agents' batches."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Transition

from rlhydra.buffers.base import BufferContext
from rlhydra.buffers.rows import RowFormat
from rlhydra.envs.episodes import Segment
from rlhydra.envs.specs import action_spec
from rlhydra.runs.arrays import from_bytes, to_bytes

_FILE = "pending_steps.msgpack"
Steps = dict[str, np.ndarray]


class Transitions:
    """A transition sums k <= n rewards, and stops early at the end of its episode.

    Its discount is gamma^(k-1), or 0 after a termination; agents multiply by gamma once more,
    as TF-Agents' do. So a time limit bootstraps from the true final observation.
    """

    def __init__(self, context: BufferContext, n_step: int) -> None:
        self._spaces = context.spaces
        self._gamma = context.gamma
        self._n_step = n_step
        # Each environment's last steps, whose n rewards are not all known yet.
        self._pending: list[Steps | None] = [None] * context.num_envs
        leaves = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in context.spaces.leaves]
        self._now = [f"observation{i}" for i in range(len(leaves))]
        self._next = [f"next_{name}" for name in self._now]
        self.format = RowFormat(
            dict(zip(self._now + self._next, leaves * 2, strict=True))
            | {"action": action_spec(context.spaces)}
            | dict.fromkeys(["reward", "discount"], tf.TensorSpec((), tf.float32))
        )

    def rows(self, segments: Sequence[Segment]) -> np.ndarray:
        """The transitions that these segments complete."""
        return np.concatenate([self._complete(env, part) for env, part in enumerate(segments)])

    def experience(self, rows: tf.Tensor) -> Transition:
        values = self.format.unpack(rows)
        reward, discount = values["reward"], values["discount"]
        kind = tf.fill(reward.shape, StepType.MID)
        now, then = (self._spaces.nest([values[n] for n in ns]) for ns in (self._now, self._next))
        return Transition(
            TimeStep(kind, tf.zeros_like(reward), tf.ones_like(discount), now),
            PolicyStep(values["action"]),
            TimeStep(kind, reward, discount, then),
        )

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(to_bytes(self._pending))

    def load(self, folder: Path) -> None:
        self._pending = from_bytes((folder / _FILE).read_bytes(), list[Steps | None])

    def _complete(self, env: int, segment: Segment) -> np.ndarray:
        steps = self._with_pending(env, segment)
        count = len(steps["reward"])
        # An episode that a resume had to abandon ends where the next one begins.
        ends = steps["ended"] | np.append(steps["first"][1:], False)
        last = np.arange(count)
        reward = steps["reward"].copy()
        for offset in range(1, self._n_step):
            goes_on = ~ends[last] & (last + 1 < count)
            last += goes_on
            reward += goes_on * self._gamma**offset * steps["reward"][last]
        extra_steps = last - np.arange(count)
        done = int(np.sum(ends[last] | (extra_steps == self._n_step - 1)))
        self._pending[env] = {k: v[done:] for k, v in steps.items()} if done < count else None
        last = last[:done]
        return self.format.pack(
            {name: steps[name][:done] for name in [*self._now, "action"]}
            | {name: steps[name][last] for name in self._next}
            | {"reward": reward[:done]}
            | {"discount": self._gamma ** extra_steps[:done] * ~steps["terminated"][last]}
        )

    def _with_pending(self, env: int, segment: Segment) -> Steps:
        leaves = segment.observation + segment.next_observation
        steps = dict(zip(self._now + self._next, leaves, strict=True)) | {
            "action": segment.action,
            "reward": segment.reward,
            "first": segment.first,
            "terminated": segment.terminated,
            "ended": segment.terminated | segment.truncated,
        }
        if (pending := self._pending[env]) is None:
            return steps
        return {name: np.concatenate([pending[name], values]) for name, values in steps.items()}
