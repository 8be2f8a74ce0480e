"""Made-up steps whose observations name their place, and a buffer for them."""

import numpy as np
from support import segment_of

from rlhydra.buffers.base import BufferContext
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.envs.actions import Continuous
from rlhydra.envs.spaces import Leaf, Spaces


def blocks_of(streams, block):
    """Each stream observes (100 * stream + episode, step). Its last episode never ends."""
    steps = [
        [
            (100 * stream + episode, step, end if step == length - 1 else "")
            for episode, (length, end) in enumerate([*episodes, (99, "")])
            for step in range(length)
        ]
        for stream, episodes in enumerate(streams)
    ]
    for at in range(0, 60, block):
        columns = [map(np.array, zip(*own[at : at + block], strict=True)) for own in steps]
        yield [
            segment_of(
                observation=[np.c_[episode, step]],
                action=np.zeros((len(step), 1)),
                reward=step + 1.0,
                next_observation=[np.c_[episode, step + 1]],
                first=step == 0,
                terminated=end == "terminated",
                truncated=end == "truncated",
            )
            for episode, step, end in columns
        ]


def small_buffer(streams, block, capacity, n_step=1, length=None):
    spaces = Spaces((Leaf((), (2,), "float32"),), Continuous((1,), "float32", (-1,), (1,)))
    context = BufferContext(spaces, streams, 1, 0.5, 1000, streams * block, sequence_length=length)
    return UniformBuffer(context, capacity=capacity, n_step=n_step)
