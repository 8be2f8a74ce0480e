"""Orders from the learner, and what workers answer."""

from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from rlhydra.envs.columns import OBSERVATION, by_number
from rlhydra.envs.episodes import EnvState, Segment, Summary
from rlhydra.system.opened_files import Opened

_MIN_BYTES = 1024  # of a frame; smaller ones travel as they are
_DEEPEST_STACK = 16  # a longer first axis is an image's height


class Collect(msgspec.Struct, tag=True):
    iteration: int
    env_steps: int  # of the run so far, which names the curriculum levels
    count: int  # of steps or whole episodes, in each environment
    whole_episodes: bool
    weights: list[np.ndarray] | None  # None if the policy is not needed
    random: bool  # uniform actions, which only the policy's memories follow
    states: list[EnvState] | None = None  # attached for a worker that is new to the run
    serial: int = 0


class Evaluate(msgspec.Struct, tag=True):
    episodes: list[int]
    env_steps: int
    weights: list[np.ndarray]
    policy: str = "main"
    serial: int = 0
    gamma: float | None = None  # for the discounted returns of `Glimpse`s, if any are wanted


class FrameTable(NamedTuple):
    segment: int
    columns: list[str]
    table: np.ndarray


class Block(msgspec.Struct, tag=True):
    segments: list[Segment]  # one for each row of the worker's batch
    summaries: list[Summary]  # of the episodes that ended
    abandoned_episodes: int = 0  # those that could not be rebuilt from their states
    seconds: float = 0.0
    frames: list[FrameTable] = []  # only on the way; see `packed`
    moves: list[Segment] = []  # one for each environment, if it has a row for each of its agents


class Glimpse(msgspec.Struct):
    """Of one agent in one episode."""

    episode: int
    observations: list[np.ndarray]  # for each leaf, some from the first on
    discounted_return: float


class Scores(msgspec.Struct, tag=True):
    summaries: list[Summary]
    glimpses: list[Glimpse] = []


class Failure(msgspec.Struct, tag=True):
    traceback: str
    not_finite: bool = False  # then it is only the message, which says where


class NeedsStates(msgspec.Struct, tag=True):
    """The worker cannot collect until it is told where its environments stand."""


class Heartbeat(msgspec.Struct, tag=True):
    idle: bool  # from a worker that owes an answer, a sign that a message was lost


Order = Collect | Evaluate


class Reply(msgspec.Struct):
    worker: int
    serial: int  # of the order that it answers
    content: Block | Scores | Failure | NeedsStates | Heartbeat
    opened: Opened = {}  # the files that its process has opened since its last answer


def packed(block: Block) -> Block:
    """With each large frame once, though it is in several stacks and in two columns of a step.

    Those observations become numbers into the block's `frames`.
    """
    frames, segments = [], []
    for at, segment in enumerate(block.segments):
        steps = dict(segment.steps)
        for name, images in by_number(OBSERVATION, segment.observation).items():
            if axes := _outer_axes(images):
                names = [name, f"next_{name}"]
                table, numbers = _numbered(axes, *map(steps.__getitem__, names))
                steps.update(zip(names, numbers, strict=True))
                frames.append(FrameTable(at, names, table))
        segments.append(replace(segment, steps=steps))
    return replace(block, segments=segments, frames=frames)


def unpack(block: Block) -> None:
    for at, names, table in block.frames:
        steps = block.segments[at].steps
        steps |= {name: table.take(steps[name], 0) for name in names}
    block.frames = []


def _outer_axes(images: np.ndarray) -> int:
    """How many axes lead to one frame; 0 if there is nothing worth sharing."""
    axes = 2 if images.ndim > 3 and images.shape[1] <= _DEEPEST_STACK else 1
    worth_it = images.size and images[(0,) * axes].nbytes >= _MIN_BYTES
    return axes if images.dtype == np.uint8 and worth_it else 0


def _numbered(axes: int, *arrays: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    shape = arrays[0].shape[axes:]
    known: dict[bytes, int] = {}
    numbers = [
        np.reshape(
            [known.setdefault(frame.tobytes(), len(known)) for frame in array.reshape(-1, *shape)],
            array.shape[:axes],
        )
        for array in arrays
    ]
    return np.frombuffer(b"".join(known), np.uint8).reshape(-1, *shape), numbers
