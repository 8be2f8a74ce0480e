"""What the learner asks of a buffer, and how named arrays become an agent's batch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Transition

from rlhydra.backend.direct_call import DirectCall
from rlhydra.datasets.rewards import RAW, RewardMap
from rlhydra.datasets.table import Table
from rlhydra.envs.columns import (
    NEXT_OBSERVATION,
    OBSERVATION,
    STATE,
    as_extras,
    by_number,
    extras_in,
)
from rlhydra.envs.episodes import Segment
from rlhydra.envs.goals import GoalSteps
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.specs import action_spec

Arrays = dict[str, np.ndarray]
Specs = dict[str, tf.TensorSpec]
NUMBER = tf.TensorSpec((), tf.float32)
_LARGEST_GATHER_BYTES = 1 << 26


@dataclass(frozen=True)
class BufferContext:
    spaces: Spaces
    num_envs: int  # streams of steps; with several agents, each of them is one
    batch_size: int | None  # in steps; None for a whole rollout
    gamma: SupportsFloat  # read whenever it is used, since it may follow a schedule
    budget: int  # in actions
    block_steps: int  # the most that one iteration adds, unless it collects whole episodes
    whole_episodes: bool = False  # so the run may pass its budget, by an unknown amount
    sequence_length: int | None = None  # of an item, for recurrent agents
    state_spec: Any = ()  # the collecting policy's
    preprocess: Callable[[Transition], Transition] = lambda rollout: rollout
    reward_of: Callable[[Transition], tf.Tensor] | None = None  # the agent's own, for a rollout
    compile: Callable[..., Any] = DirectCall  # what those two are called through
    open_env: Callable[[], Any] | None = None  # gives an `Instance`, for its rewards
    # Holds that instance's goal functions against real steps, and raises if they differ.
    check_goals: Callable[[Any, GoalSteps], None] = lambda instance, steps: None
    table: Table | None = None  # the run's dataset
    rows: np.ndarray | None = None  # those of it to draw from
    fresh_batches: int = 0  # further batches that each of its updates needs
    needs_next_action: bool = False  # so rows without one are left out
    inherits_steps: bool = False  # from another run, beside its budget
    rewards: RewardMap = RAW  # for rewards that the buffer finds itself, not for segments'

    def items(self, steps: int) -> int:
        return max(1, steps // (self.sequence_length or 1))

    def most_items(self, capacity: int) -> int:
        """How many a replay buffer of that many steps will ever hold."""
        return self.within_run(self.items(capacity))

    def within_run(self, count: int) -> int:
        """At most as many as the run will have steps, if that is known."""
        return count if self.whole_episodes or self.inherits_steps else min(count, self.budget)


class Minibatch(NamedTuple):
    experience: Transition  # tensors are [B, ...], or [B, T, ...] for sequences
    weights: tf.Tensor | None  # of each step in the loss, if they differ


class Columns:
    """The spec of a step's record, and its conversion to what an agent is given.

    Agents find `extras` in the action's info.
    """

    def __init__(self, context: BufferContext, extras: Specs | None = None) -> None:
        self._context, self.leaves = context, context.spaces.leaves
        leaves = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in self.leaves]
        now, then = by_number(OBSERVATION, leaves), by_number(NEXT_OBSERVATION, leaves)
        self.now, self.next = list(now), list(then)
        self.states = by_number(STATE, tf.nest.flatten(context.state_spec))
        self.stepwise: Specs = now | then | {"action": action_spec(context.spaces)}
        self.stepwise |= {"reward": NUMBER, "discount": NUMBER}
        of_env = {
            name: tf.TensorSpec(shape) for name, shape in sorted(context.spaces.extras.items())
        }
        self.stepwise |= as_extras(of_env | (extras or {}))

    def steps(self, segment: Segment) -> Arrays:
        """With the `discount`, and `ended`, which marks where episodes do."""
        return segment.steps | {
            "discount": (~segment.terminated).astype(np.float32),
            "ended": segment.terminated | segment.truncated,
        }

    def transition(self, values: Mapping[str, tf.Tensor]) -> Transition:
        reward, nest = values["reward"], self._context.spaces.nest
        kind = tf.zeros_like(reward, tf.int32) + StepType.MID
        now, then = (nest([values[name] for name in names]) for names in (self.now, self.next))
        state = tf.nest.pack_sequence_as(self._context.state_spec, [values[n] for n in self.states])
        return Transition(
            TimeStep(kind, tf.zeros_like(reward), tf.ones_like(reward), now),
            PolicyStep(values["action"], state, extras_in(values) or ()),
            TimeStep(kind, reward, values["discount"], then),
        )

    def values(self, transition: Transition) -> dict[str, tf.Tensor]:
        """The reverse of `transition`."""
        now, chosen, then = transition
        nests = {
            OBSERVATION: now.observation,
            NEXT_OBSERVATION: then.observation,
            STATE: chosen.state,
        }
        values = {"action": chosen.action, "reward": then.reward, "discount": then.discount}
        for stem, nest in nests.items():
            values |= by_number(stem, tf.nest.flatten(nest))
        return values | as_extras(dict(chosen.info))


class Buffer(ABC):
    """Updates run many to a graph call: `sample` gathers their arrays, and `batch` reads one's.

    A subclass sets `columns`, and `specs`, which are those of one update's arrays.
    """

    prioritized = False  # wants `reprioritize` after each sample
    columns: Columns
    specs: Specs

    @abstractmethod
    def __len__(self) -> int:
        """How many items can be sampled."""

    def with_agents_rewards(self, segments: Sequence[Segment]) -> Sequence[Segment]:
        """As they are to be added and learned from."""
        return segments

    @abstractmethod
    def add(self, segments: Sequence[Segment]) -> None:
        """Takes one segment from every stream, in their order. That of an absent agent is empty."""

    @abstractmethod
    def sample(self, updates: int, rng: np.random.Generator) -> Iterator[Arrays]:
        """Arrays of [update, item, ...], in pieces of a bounded size."""

    def updates_for(self, due: int) -> int:
        """How many updates `sample` gives in a usual iteration, in which that many are due."""
        return due

    def batch(self, values: Mapping[str, tf.Tensor]) -> Minibatch:
        """In the graph."""
        return Minibatch(self.columns.transition(values), values.get("weights"))

    def observations(self) -> Iterator[Any]:
        """Batches of those that are known before the run begins."""
        return iter(())

    def rewards(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Likewise, in their order, with the steps that open an episode."""
        return iter(())

    def reprioritize(self, errors: np.ndarray) -> None:
        """Takes the error of each (update, item) of the last piece; NaN for one that was unused."""
        raise NotImplementedError

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def saved_in(self, folder: Path) -> None:  # noqa: B027 - most buffers write everything again
        """Says where the last save has come to lie, for the next one to build on."""

    @abstractmethod
    def load(self, folder: Path) -> None: ...

    def close(self) -> None:  # noqa: B027 - most buffers hold nothing but memory
        pass


def with_extras(steps: Transition, more: Mapping[str, Any]) -> Transition:
    chosen = steps.action_step
    return steps._replace(action_step=chosen._replace(info={**dict(chosen.info), **more}))


def batched(specs: Specs, count: int | None) -> Specs:
    return {name: tf.TensorSpec([count, *s.shape], s.dtype) for name, s in specs.items()}


def size_in_bytes(specs: Specs) -> int:
    return sum(math.prod(spec.shape) * spec.dtype.size for spec in specs.values())


def pieces(count: int, bytes_each: int) -> Iterator[slice]:
    """Splits range(count) into slices whose bytes are bounded."""
    most = max(1, _LARGEST_GATHER_BYTES // bytes_each)
    return (slice(at, min(at + most, count)) for at in range(0, count, most))
