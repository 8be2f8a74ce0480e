"""Sends each frame of a block once, though it is in several stacks and in two of each step."""

import numpy as np
from msgspec.structs import replace

from rlhydra.envs.columns import OBSERVATION, by_number
from rlhydra.workers.messages import Block, FrameTable

_MIN_BYTES = 1024  # of a frame; smaller ones travel as they are
_DEEPEST_STACK = 16  # a longer first axis is an image's height


def packed(block: Block) -> Block:
    """Large observations of bytes become numbers into the block's `frames`."""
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
