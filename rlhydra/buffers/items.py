"""A buffer's items, single steps or padded sequences, between named arrays and agents' batches."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Transition

from rlhydra.buffers.base import Batch, BufferContext
from rlhydra.buffers.rows import RowFormat
from rlhydra.envs.episodes import Segment
from rlhydra.envs.specs import action_spec

Steps = dict[str, np.ndarray]  # every array's first axis is time


class Items:
    """`extras` name further numbers of each step, which agents find in the action's info."""

    def __init__(self, context: BufferContext, extras: Sequence[str] = ()) -> None:
        self._context = context
        self._extras = list(extras)
        self.length = context.sequence_length
        leaves = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in context.spaces.leaves]
        states = tf.nest.flatten(context.state_spec)
        self.now = [f"observation{i}" for i in range(len(leaves))]
        self.next = [f"next_{name}" for name in self.now]
        self._states = {f"state{i}": spec for i, spec in enumerate(states)}
        self._stepwise = (
            dict(zip(self.now + self.next, leaves * 2, strict=True))
            | {"action": action_spec(context.spaces)}
            | dict.fromkeys(["reward", "discount", *extras], tf.TensorSpec((), tf.float32))
        )
        self.step_specs = self._stepwise | self._states
        columns = self._stepwise
        if self.length:
            padded = columns | {"mask": tf.TensorSpec((), tf.float32)}
            columns = {
                n: tf.TensorSpec([self.length, *s.shape], s.dtype) for n, s in padded.items()
            }
        self.format = RowFormat(columns | self._states)

    def steps(self, segment: Segment) -> Steps:
        names = [*self.now, *self.next, *self._states]
        arrays = segment.observation + segment.next_observation + segment.policy_state
        return dict(zip(names, arrays, strict=True)) | {
            "action": segment.action,
            "reward": segment.reward,
            "discount": (~segment.terminated).astype(np.float32),
            "first": segment.first,
            "ended": segment.terminated | segment.truncated,
        }

    def sequence_rows(self, steps: Steps, ends: np.ndarray) -> tuple[np.ndarray, int]:
        """Cuts steps into sequences that never pass an end. Also returns how many it used."""
        length = self.length or 1
        stops = np.flatnonzero(ends) + 1
        closed = int(stops[-1]) if len(stops) else 0
        used = closed + (len(ends) - closed) // length * length
        spans = zip([0, *stops], [*stops, used], strict=True)
        pieces = [
            (at, min(at + length, stop)) for go, stop in spans for at in range(go, stop, length)
        ]
        starts, stops = np.array(pieces, int).reshape(-1, 2).T
        places = starts[:, None] + np.arange(length)
        mask = places < stops[:, None]
        places = np.minimum(places, stops[:, None] - 1)  # padding repeats the last real step
        values = {name: steps[name][places] for name in self._stepwise} | {"mask": mask}
        return self.format.pack(values | {name: steps[name][starts] for name in self._states}), used

    def batch(self, rows: tf.Tensor, present: tf.Tensor | None = None) -> Batch:
        """In the graph. Padding, and rows that are not `present`, get no weight."""
        values = self.format.unpack(rows)
        mask = values.get("mask")
        if present is not None:
            mask = present if mask is None else mask * present[:, None]
        return Batch(self.transition(values), None if mask is None else mask / tf.reduce_mean(mask))

    def transition(self, values: Mapping[str, tf.Tensor]) -> Transition:
        reward, nest = values["reward"], self._context.spaces.nest
        kind = tf.zeros_like(reward, tf.int32) + StepType.MID
        now, then = (nest([values[name] for name in names]) for names in (self.now, self.next))
        state = tf.nest.pack_sequence_as(
            self._context.state_spec, [values[n] for n in self._states]
        )
        info = {name: values[name] for name in self._extras} or ()
        return Transition(
            TimeStep(kind, tf.zeros_like(reward), tf.ones_like(reward), now),
            PolicyStep(values["action"], state, info),
            TimeStep(kind, reward, values["discount"], then),
        )


def episode_ends(steps: Steps) -> np.ndarray:
    # An episode that a resume had to abandon ends where the next one begins.
    return steps["ended"] | np.append(steps["first"][1:], False)


def join(parts: Sequence[Steps]) -> Steps:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
