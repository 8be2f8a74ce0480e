"""Memory and saves of a replay buffer of 4x84x84 stacks, in which no two frames are equal.

python benchmarks/frames.py [STEPS]
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from numpy.lib.stride_tricks import sliding_window_view

from rlhydra.buffers.base import BufferContext
from rlhydra.buffers.uniform import UniformBuffer
from rlhydra.envs.actions import Discrete
from rlhydra.envs.episodes import Segment
from rlhydra.envs.spaces import Leaf, Spaces
from rlhydra.runs.checkpoints import Checkpoints

BLOCK, EPISODE = 50, 1000


def blocks() -> Iterator[Segment]:
    rng, at = np.random.default_rng(0), np.arange(BLOCK)
    while True:
        frames = rng.integers(256, size=(1, 84, 84), dtype=np.uint8).repeat(4, 0)
        for start in range(0, EPISODE, BLOCK):
            new = rng.integers(256, size=(BLOCK, 84, 84), dtype=np.uint8)
            frames = np.concatenate([frames[-4:], new])
            stacks = np.moveaxis(sliding_window_view(frames, 4, 0), -1, 1)
            first, last = start + at == 0, start + at == EPISODE - 1
            steps = {"observation0": stacks[:-1], "next_observation0": stacks[1:], "first": first}
            steps |= {"action": 0 * at, "reward": 0.0 * at}
            yield Segment(steps | {"terminated": last, "truncated": last & False})


def main() -> None:
    steps, process, source = (
        int(float(sys.argv[1]) if sys.argv[1:] else 1e5),
        psutil.Process(),
        blocks(),
    )
    spaces = Spaces((Leaf((), (4, 84, 84), "uint8"),), Discrete(6, 0))
    before = process.memory_info().rss
    buffer = UniformBuffer(
        BufferContext(spaces, 1, 32, 0.99, 10**7, BLOCK), capacity=steps, n_step=3
    )

    def add(count: int) -> None:
        for _ in range(count // BLOCK):
            buffer.add([next(source)])

    for words, count in (("Full", steps), ("A tenth more", steps // 10)):
        add(count)
        print(f"{words}: {(process.memory_info().rss - before) / 1e9:.3f} GB", flush=True)
    with tempfile.TemporaryDirectory() as root:
        checkpoints = Checkpoints(Path(root))
        for words in ("First save", "After 1,000 steps", "After 1,000 more"):
            written, started = process.io_counters().write_chars, time.monotonic()
            with checkpoints.writing() as folder:
                buffer.save(folder)
            buffer.saved_in(checkpoints.folders()[-1])
            megabytes = (process.io_counters().write_chars - written) / 1e6
            print(f"{words}: {megabytes:,.0f} MB in {time.monotonic() - started:.1f} s", flush=True)
            add(1000)


if __name__ == "__main__":
    main()
