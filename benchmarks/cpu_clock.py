"""A callback that logs CPU time, which other programs disturb less than they do a clock."""

import time

from rlhydra.engine.callbacks import Callback, LiveRun


class CpuClock(Callback):
    """Adds `cpu_seconds` to each row: of the learner's process, over all of its starts."""

    def on_start(self, run: LiveRun) -> None:
        self._offset = self.state.get("seconds", 0.0) - time.process_time()

    def on_row(self, row: dict[str, float], run: LiveRun) -> None:
        row["cpu_seconds"] = self.state["seconds"] = self._offset + time.process_time()
