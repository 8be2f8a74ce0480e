"""Sends each frame of a block once, though it is in several stacks and in two of each step."""

import numpy as np
from msgspec.structs import replace

from rlhydra.workers.messages import Block, FrameTable

_MIN_BYTES = 1024  # of a frame; smaller ones travel as they are
_DEEPEST_STACK = 16  # a longer first axis is an image's height


def packed(block: Block) -> Block:
    """Large observations of bytes become numbers into the block's `frames`."""
    frames, segments = [], []
    for at, segment in enumerate(block.segments):
        now, then = list(segment.observation), list(segment.next_observation)
        for leaf, images in enumerate(now):
            if axes := _outer_axes(images):
                table, (now[leaf], then[leaf]) = _numbered(axes, images, then[leaf])
                frames.append(FrameTable(at, leaf, table))
        segments.append(replace(segment, observation=now, next_observation=then))
    return replace(block, segments=segments, frames=frames)


def unpack(block: Block) -> None:
    for at, leaf, table in block.frames:
        segment = block.segments[at]
        for leaves in (segment.observation, segment.next_observation):
            leaves[leaf] = table.take(leaves[leaf], 0)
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
