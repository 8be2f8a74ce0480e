"""The learner's view of its workers: one order out to each, exactly one answer back."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec

from rlhydra.envs.episodes import EnvState
from rlhydra.errors import NotFiniteInWorkerError, WorkerError
from rlhydra.system.opened_files import note_opened
from rlhydra.workers.messages import Collect, Failure, Heartbeat, NeedsStates, Order, Reply
from rlhydra.workers.worker import Transport

_WAIT_SECONDS = 0.1
_REPEAT_AFTER_SECONDS = 2.0


class Stopped(Exception):
    """The run was asked to stop, and is between two iterations."""


class Host(Protocol):
    public_address: str | None  # at which workers on other machines reach the learner
    parts: int  # of each worker, each in a process of its own

    @property
    def stop_requested(self) -> bool: ...

    def supervise(self, last_heard: Mapping[int, float]) -> None:
        """Called while the learner waits for these workers, last heard at these monotonic times.

        May replace workers, or raise `WorkerError`.
        """


class Coordinator:
    """An order's answer depends on nothing but the order and the environments' states.

    So a lost order, a lost answer and a replaced worker all have one cure: send it again.
    """

    def __init__(
        self,
        transport: Transport,
        host: Host,
        states_of: Callable[[int], list[EnvState]],
        check_data: Callable[[], None] = lambda: None,
    ) -> None:
        """`check_data` may refuse the answers, for the files that were opened to make them."""
        self._check_data = check_data
        self._transport = transport
        self._host = host
        self._states_of = states_of
        self._serial = 0
        self._open: dict[int, Order] = {}
        self._sent_at: dict[int, float] = {}
        self._heard_at: dict[int, float] = {}

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def order(self, orders: Mapping[int, Order]) -> None:
        self._serial += 1
        for worker, order in orders.items():
            self._send(worker, msgspec.structs.replace(order, serial=self._serial))

    def gather(self) -> list[Any]:
        """The answers to the open orders, in the workers' order."""
        answers: dict[int, Any] = {}
        supervised_at = time.monotonic()
        while self._open:
            if self._host.stop_requested:
                raise Stopped
            reply = self._transport.receive(_WAIT_SECONDS)
            if reply and self._settles_order(reply):
                answers[reply.worker] = reply.content
                note_opened(reply.opened)
                del self._open[reply.worker]
            # By the clock, because many workers' heartbeats leave no silence.
            if time.monotonic() - supervised_at >= _WAIT_SECONDS:
                self._host.supervise({w: self._heard_at.get(w, 0.0) for w in self._open})
                supervised_at = time.monotonic()
        self._check_data()
        return [answers[worker] for worker in sorted(answers)]

    def _settles_order(self, reply: Reply) -> bool:
        worker, content = reply.worker, reply.content
        self._heard_at[worker] = now = time.monotonic()
        if (order := self._open.get(worker)) is None:
            return False
        if isinstance(content, Heartbeat):
            if content.idle and now - self._sent_at[worker] > _REPEAT_AFTER_SECONDS:
                self._send(worker, order)
            return False
        if reply.serial != order.serial:
            return False
        if isinstance(content, Failure):
            if content.not_finite:
                raise NotFiniteInWorkerError(content.traceback)
            raise WorkerError(f"Worker {worker} failed.\n{content.traceback.rstrip()}")
        if isinstance(content, NeedsStates) and isinstance(order, Collect):
            self._send(worker, msgspec.structs.replace(order, states=self._states_of(worker)))
            return False
        return True

    def _send(self, worker: int, order: Order) -> None:
        self._open[worker] = order
        self._sent_at[worker] = time.monotonic()
        self._transport.send(worker, order)
