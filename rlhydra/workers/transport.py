"""How orders reach workers, and the way that needs no network: calling them."""

from collections import deque
from collections.abc import Sequence
from typing import Protocol

from rlhydra.workers.messages import Order, Reply
from rlhydra.workers.worker import Worker


class Transport(Protocol):
    """May lose or repeat messages; `Coordinator` makes up for both."""

    def send(self, worker: int, order: Order) -> None:
        """Never waits for the worker."""

    def receive(self, timeout: float) -> Reply | None: ...

    def close(self) -> None: ...


class DirectTransport:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers = workers
        self._orders: deque[tuple[int, Order]] = deque()

    def send(self, worker: int, order: Order) -> None:
        self._orders.append((worker, order))

    def receive(self, timeout: float) -> Reply:
        worker, order = self._orders.popleft()
        return Reply(worker, order.serial, self._workers[worker].serve(order))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
