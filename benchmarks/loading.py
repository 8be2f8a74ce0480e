"""Time and memory that it takes to read and check HalfCheetah-sized datasets."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from rlhydra.config.composition import compose_config
from rlhydra.datasets.minari import Episode, describe, write_minari
from rlhydra.datasets.origin import origin_of
from rlhydra.datasets.selection import select
from rlhydra.envs.portable.factory import make_env
from rlhydra.envs.probe import probe

STEPS = 1000  # of an episode


def write(folder: Path, count: int) -> dict[Path, int]:
    """Each dataset, and the bytes of its arrays."""
    rng = np.random.default_rng(0)
    states = rng.random((count + 1, 17), np.float32)
    action, reward = rng.random((count, 6), np.float32), rng.random(count, np.float32)
    arrays = {"observations": states[:-1], "next_observations": states[1:], "actions": action}
    arrays |= {"rewards": reward, "terminals": np.zeros(count, bool)}
    arrays["timeouts"] = np.arange(count) % STEPS == STEPS - 1
    with h5py.File(folder / "d4rl.hdf5", "w") as file:
        file.update(arrays)
    episodes = (
        Episode(
            [states[at : at + STEPS + 1]], action[at : at + STEPS], reward[at : at + STEPS], False
        )
        for at in range(0, count, STEPS)
    )
    config = compose_config(["env=halfcheetah"])
    env = make_env(config.env)
    [recipe] = origin_of(env, config.env).recipes
    (folder / "minari").mkdir()
    write_minari(folder / "minari", "speed-v0", describe(env), recipe, episodes, "", config.redact)
    size = sum(array.nbytes for array in arrays.values())
    return {folder / "d4rl.hdf5": size, folder / "minari": size - states.nbytes}


def measure(path: str, size: int) -> None:
    config = compose_config(["agent=bc", "env=halfcheetah", f"dataset.path={path}"])
    spaces = probe(config)
    before, started = peak_bytes(), time.perf_counter()
    dataset = select(config, spaces, None)
    dataset.table.sha256()
    seconds, grown = time.perf_counter() - started, peak_bytes() - before
    print(f"| {Path(path).name} | {len(dataset.training):,} | {seconds:.1f} | {grown / size:.2f} |")


def peak_bytes() -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def main() -> None:
    print(
        "| Format | Transitions | Seconds | Peak memory over the arrays' size |\n"
        + "| --- " * 4
        + "|",
        flush=True,
    )
    for count in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            for path, size in write(Path(folder), count).items():
                subprocess.run([sys.executable, __file__, path, str(size)], check=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
