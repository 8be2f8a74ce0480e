"""One iteration's experience, passed over in shuffled minibatches and then dropped."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import StepType

from rlhydra.buffers.base import Batch, Buffer, BufferContext, Plan
from rlhydra.buffers.items import Items, Steps, episode_ends, join
from rlhydra.config.types import PositiveInt
from rlhydra.envs.episodes import Segment
from rlhydra.system.arrays import from_bytes, to_bytes

_FILE = "returns_so_far.msgpack"
_ABSENT = -1  # pads a minibatch that is one or more items short


class RolloutBuffer(Buffer):
    """The agent's `preprocess_sequence` sees each rollout once, and its result is stored.

    That gets all steps in one row, environment after environment. A next step is LAST where an
    episode or an environment's part ends, and its discount is 0 only after a termination.
    """

    def __init__(self, context: BufferContext, *, epochs: PositiveInt) -> None:
        self._epochs = epochs
        self._gamma = context.gamma
        self._batch_items = context.items(context.batch_size) if context.batch_size else None
        self._returns_so_far = [0.0] * context.num_envs  # discounted, for scaling rewards
        self._collected = collected = Items(context, ["log_prob", "return_so_far"])

        @tf.function(autograph=False)
        def preprocess(steps: dict[str, tf.Tensor], ends: tf.Tensor) -> dict[str, tf.Tensor]:
            rollout = collected.transition(steps)
            kind = tf.where(ends, StepType.LAST, StepType.MID)
            then = rollout.next_time_step._replace(step_type=kind)
            return context.preprocess(rollout._replace(next_time_step=then)).action_step.info

        specs = {
            n: tf.TensorSpec([None, *s.shape], s.dtype) for n, s in collected.step_specs.items()
        }
        self._preprocess = preprocess.get_concrete_function(specs, tf.TensorSpec([None], tf.bool))
        self._items = Items(context, list(self._preprocess.structured_outputs))
        empty = np.empty((0, self._items.format.width), np.uint8)
        self._rows = tf.Variable(empty, shape=(None, empty.shape[1]), trainable=False)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, segments: Sequence[Segment]) -> None:
        steps = join([self._steps(env, segment) for env, segment in enumerate(segments)])
        ends = episode_ends(steps)
        ends[np.cumsum([len(segment) for segment in segments]) - 1] = True
        tensors = {n: tf.constant(steps[n], s.dtype) for n, s in self._collected.step_specs.items()}
        steps |= {name: values.numpy() for name, values in self._preprocess(tensors, ends).items()}
        items = self._items
        rows = items.sequence_rows(steps, ends)[0] if items.length else items.format.pack(steps)
        self._rows.assign(rows, read_value=False)
        self._size = len(rows)

    @property
    def entry_spec(self) -> tuple[tf.TensorSpec, ...]:
        return (tf.TensorSpec([self._batch_items], tf.int64),)

    def plans(self, owed: int, rng: np.random.Generator) -> Iterator[Plan]:
        size = self._batch_items or self._size
        minibatches = -(-self._size // size)
        places = np.full((self._epochs, size * minibatches), _ABSENT)
        places[:, : self._size] = [rng.permutation(self._size) for _ in range(self._epochs)]
        # Dealt out in turn, so that the padding is spread and no minibatch is nearly empty.
        dealt = places.reshape(self._epochs, size, minibatches).transpose(0, 2, 1)
        yield (dealt.reshape(-1, size),)

    def batch(self, *entry: tf.Tensor) -> Batch:
        [places] = entry
        rows = self._rows.sparse_read(tf.maximum(places, 0))
        return self._items.batch(rows, tf.cast(places != _ABSENT, tf.float32))

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(to_bytes(self._returns_so_far))

    def load(self, folder: Path) -> None:
        self._returns_so_far = from_bytes((folder / _FILE).read_bytes(), list[float])

    def _steps(self, env: int, segment: Segment) -> Steps:
        _, *returns = itertools.accumulate(
            zip(segment.reward.tolist(), segment.first.tolist(), strict=True),
            lambda so_far, step: step[0] + (0 if step[1] else self._gamma * so_far),
            initial=self._returns_so_far[env],
        )
        self._returns_so_far[env] = returns[-1]
        more = {"log_prob": segment.extras["log_prob"], "return_so_far": np.array(returns)}
        return self._collected.steps(segment) | more
