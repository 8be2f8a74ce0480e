"""Turns stop signals into a request that the learner honours between iterations."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

from rlhydra.system.stop_signals import STOP_SIGNALS

_ECHO_SECONDS = 1.0  # wrappers such as timeout deliver one signal twice


@dataclass
class StopRequest:
    received: signal.Signals | None = None
    at: float = 0.0

    @property
    def exit_code(self) -> int:
        return 128 + self.received if self.received else 0


@contextmanager
def stop_signals() -> Iterator[StopRequest]:
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        if request.received is None:
            request.received, request.at = signal.Signals(number), time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - request.at > _ECHO_SECONDS:
            signal.signal(number, signal.SIG_DFL)  # Ctrl-C again quits without saving
            signal.raise_signal(number)

    handled = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.getsignal(number) for number in handled}
    for number, handler in previous.items():
        if not (number == signal.SIGHUP and handler == signal.SIG_IGN):  # under nohup
            signal.signal(number, note)
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
