"""Orders from the learner, and what workers answer."""

from typing import NamedTuple

import msgspec
import numpy as np

from rlhydra.envs.episodes import EnvState, Segment, Summary
from rlhydra.system.opened_files import Opened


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


class FrameTable(NamedTuple):
    segment: int
    columns: list[str]
    table: np.ndarray


class Block(msgspec.Struct, tag=True):
    segments: list[Segment]  # one for each of the worker's environments
    summaries: list[Summary]  # of the episodes that ended
    abandoned_episodes: int  # those that could not be rebuilt from their states
    seconds: float
    frames: list[FrameTable] = []  # only on the way; see `packing`


class Scores(msgspec.Struct, tag=True):
    summaries: list[Summary]


class Failure(msgspec.Struct, tag=True):
    traceback: str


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
