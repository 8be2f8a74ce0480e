"""Turns stop signals into a request that the learner honours between iterations."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)


@dataclass
class StopRequest:
    received: signal.Signals | None = None


@contextmanager
def stop_signals() -> Iterator[StopRequest]:
    request = StopRequest()

    def note(number: int, frame: FrameType | None) -> None:
        request.received = request.received or signal.Signals(number)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C again quits without saving

    previous = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    for number, handler in previous.items():
        if not (number == signal.SIGHUP and handler == signal.SIG_IGN):  # under nohup
            signal.signal(number, note)
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
