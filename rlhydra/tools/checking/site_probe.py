"""What the site check's job runs on each node: it writes down what it sees in FOLDER/RANK.json."""

import fcntl
import os
import platform
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import msgspec
import numpy as np

from rlhydra.backend.startup import device_name, start_tensorflow
from rlhydra.launchers.slurm.pool import learner_address
from rlhydra.launchers.slurm.sbatch import repeat_early_signal
from rlhydra.runs.provenance import versions
from rlhydra.system.files import write_json, write_text

MINUTES, SIGNAL_SECONDS = 3, 120
LOCKED_FILE = "locked"  # by the command that submitted the job
_MEET_SECONDS = 90.0  # a file may take a minute to show on another node


class NodeReport(msgspec.Struct):
    node: str
    nodes: int
    python: str
    versions: dict[str, str]
    flock: str  # held, free or an error
    link: str | None = None  # its address, once reached
    link_error: str | None = None
    device: str | None = None
    import_error: str | None = None
    update_seconds: float | None = None  # on the GPU
    update_error: str | None = None
    signalled_after: float | None = None
    done: bool = False


def main() -> None:
    began, signals = time.monotonic(), []
    signal.signal(signal.SIGUSR2, lambda *_: signals.append(time.monotonic() - began))
    repeat_early_signal()
    folder, rank = Path(sys.argv[1]), int(os.environ["SLURM_PROCID"])
    seen = NodeReport(
        node=os.environ["SLURMD_NODENAME"],
        nodes=int(os.environ["SLURM_STEP_NUM_NODES"]),
        python=f"{sys.executable} ({platform.python_version()})",
        versions=versions(),
        flock=_try_flock(folder / LOCKED_FILE),
    )
    write_json(file := folder / f"{rank}.json", msgspec.to_builtins(seen))
    try:
        if seen.nodes > 1:
            seen.link = _connect(folder) if rank else _listen(folder, *sys.argv[2:])
    except Exception as error:
        seen.link_error = str(error)
    try:
        start_tensorflow(threads=1, logged=True)
        import reverb  # noqa: F401 - it needs Python's shared library, which nodes may lack

        seen.device = device_name()
    except Exception:
        seen.import_error = traceback.format_exc().strip().rpartition("\n")[2]
    write_json(file, msgspec.to_builtins(seen))  # now, since the update may never end
    if seen.device not in (None, "CPU"):
        try:
            seen.update_seconds = _time_an_update("/GPU:0")
        except Exception as error:
            seen.update_error = " ".join(str(error).split())[-500:]
        write_json(file, msgspec.to_builtins(seen))
    _wait(lambda: bool(signals), began + 60 * MINUTES - 20 - time.monotonic())
    seen.signalled_after, seen.done = min(signals, default=None), True
    write_json(file, msgspec.to_builtins(seen))


def _time_an_update(device: str) -> float:
    """TensorFlow also lists a GPU that it has no kernels for. Only an update shows that."""
    import tensorflow as tf

    tf.config.set_soft_device_placement(False)  # or it would fall back on the CPU
    began = time.monotonic()
    with tf.device(device):
        filters, weights = tf.Variable(tf.ones([2, 2, 1, 4])), tf.Variable(tf.ones([4, 1]))
        with tf.GradientTape() as tape:
            features = tf.nn.relu(tf.nn.conv2d(tf.ones([8, 2, 2, 1]), filters, 1, "VALID"))
            loss = tf.reduce_mean(tf.square(tf.reshape(features, [8, 4]) @ weights))
        for variable, gradient in zip(
            variables := [filters, weights], tape.gradient(loss, variables), strict=True
        ):
            variable.assign_sub(gradient / 256)
    # The output is 16, so the gradients are 2 * 16 * 1 and 2 * 16 * 4.
    np.testing.assert_allclose(filters.numpy(), 1 - 32 / 256, rtol=1e-3)
    np.testing.assert_allclose(weights.numpy(), 1 - 128 / 256, rtol=1e-3)
    return time.monotonic() - began


def _try_flock(path: Path) -> str:
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return "held" if isinstance(error, BlockingIOError) else str(error.strerror)
    return "free"


def _listen(folder: Path, setting: str | None = None) -> str:
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    with socket.create_server(("", 0), family=family, dualstack_ipv6=both) as server:
        address = f"{learner_address(setting)}:{server.getsockname()[1]}"
        write_text(folder / "address", address)
        server.settimeout(_MEET_SECONDS)
        server.accept()[0].close()
    return address


def _connect(folder: Path) -> str:
    _wait((folder / "address").exists, _MEET_SECONDS)
    host, _, port = (address := (folder / "address").read_text()).rpartition(":")
    socket.create_connection((host, int(port)), timeout=20).close()
    return address


def _wait(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.2)


if __name__ == "__main__":
    main()
