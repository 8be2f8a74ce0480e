"""The signals that stop a run."""

import contextlib
import signal
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)


@contextlib.contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """A process started meanwhile gets none of them until it calls `ignore_stop_signals`."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def ignore_stop_signals() -> None:
    """For a process that the learner stops, though SLURM or Ctrl-C signals them both."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # unlike SIG_IGN, not passed on to children
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def was_stopped(code: int) -> bool:
    """Whether a stop signal ended the process, with or without a handler for it."""
    return -code in STOP_SIGNALS or code - 128 in STOP_SIGNALS
