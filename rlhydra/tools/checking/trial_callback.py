"""What runs inside the trials: a callback that takes notes, and the export's test as a program."""

import functools
import hashlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlhydra.engine.callbacks import Callback, LiveRun
from rlhydra.envs.episodes import Segment
from rlhydra.launchers.terminal.exits import short_errors
from rlhydra.policies.folders import spaces_of
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row
from rlhydra.tools.checking.notes import Digests, Notes
from rlhydra.tools.checking.shrinking import ITERATIONS, UPDATES
from rlhydra.tools.exporting import export, live_steps, require_same_actions

_PLAIN = (bool, int, float, str, type(None), np.ndarray, np.generic, np.random.Generator)
_STEPS = 50


class Probe(Callback):
    """With `kill`, the process dies halfway through, unless it has resumed."""

    def __init__(self, kill: bool) -> None:
        self._kill = kill

    def on_start(self, run: LiveRun) -> None:
        run.agent.pretraining_updates = min(run.agent.pretraining_updates, UPDATES)
        self._run = run
        if run.resumed:
            self._notes = Notes.read(run.path)
            return
        parts = run.agent.parts().items()
        names = {part: [variable.name for variable in weights] for part, weights in parts}
        self._notes = Notes(names, first_steps=self._steps())
        self._note(-1)

    def on_iteration(self, run: LiveRun) -> None:
        self._note(run.progress)
        if self._kill and not run.resumed and len(self._notes.moments) > ITERATIONS // 2 + 1:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_row(self, row: Row, run: LiveRun) -> None:
        self._note(run.progress)

    def on_close(self, run: LiveRun) -> None:
        if sys.exception() is None:
            self._notes.last_steps = self._steps()
            self._notes.write(run.path)

    @functools.cached_property
    def _actor(self) -> Any:
        from rlhydra.workers.agent_actor import AgentActor

        return AgentActor(self._run.agent, self._run.spaces, on_policy=False)

    def _steps(self) -> Segment:
        return live_steps(self._run.config, self._run.spaces, self._actor, _STEPS)[1]

    def _note(self, progress: int) -> None:
        run = self._run
        parts = run.agent.parts().items()
        weights = {part: [_digest([v.numpy()]) for v in variables] for part, variables in parts}
        owners = {"agent": run.agent} | {
            f"callbacks.{name}": other for name, other in run.callbacks.items() if other is not self
        }
        attributes = {
            f"{label}.{name}": digest
            for label, owner in owners.items()
            for name, digest in _plain_attributes(owner)
        }
        self._notes.moments[progress] = Digests(weights, attributes)
        self._notes.write(run.path)


def _plain_attributes(owner: Any) -> Iterator[tuple[str, str]]:
    import tensorflow as tf

    from rlhydra.networks.structure import attributes_of

    for name, value in attributes_of(owner):
        if name != "state":
            leaves = tf.nest.flatten(value)
            if all(isinstance(leaf, _PLAIN) for leaf in leaves):
                yield name, _digest(leaves)


def _digest(leaves: list[Any]) -> str:
    digest = hashlib.sha256()
    for leaf in leaves:
        value = leaf.bit_generator.state if isinstance(leaf, np.random.Generator) else leaf
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()


def main() -> None:
    run = RunDirectory(sys.argv[1])
    steps, out = Notes.read(run.path).last_steps, run.path / "export"
    assert steps is not None
    with short_errors():
        export(run, out, "latest", "saved_model")
        spaces = spaces_of(run.policy / "latest")
        require_same_actions(run.policy / "latest", spaces, steps, "The saved policy's")
        require_same_actions(out, spaces, steps, "The export's")


if __name__ == "__main__":
    main()
