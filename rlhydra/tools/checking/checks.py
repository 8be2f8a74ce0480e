"""The checks, in their order."""

import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from rlhydra.backend.startup import environment_kept
from rlhydra.config.composition import compose_config, require_overrides
from rlhydra.config.schema import Config
from rlhydra.engine.inputs import InputChecks
from rlhydra.errors import RlhydraError
from rlhydra.system.files import Location
from rlhydra.tools.checking import findings
from rlhydra.tools.checking.findings import Finding, Problem, failure_of
from rlhydra.tools.checking.trials import Trial, Trials

TRAINS = "It trains and saves"
MOVES = "Every trainable weight moves"
REPEATS = "A repeat gives equal weights"
RESUMES = "A run that is killed and restored gives equal weights"
PLACES = "A run with a worker process gives equal weights"
EXPORTS = "The saved policy and its export act alike in a fresh process"


class CheckError(RlhydraError, AssertionError):
    def __init__(self, found: Sequence[Finding]) -> None:
        super().__init__("\n".join(str(one) for one in found if one.outcome == "failed"))
        self.findings = list(found)


def check(overrides: Sequence[str] = (), config_dir: Location | None = None) -> list[Finding]:
    """`rlhydra check` for your own tests. A failure raises `CheckError`, which has `findings`."""
    require_overrides(overrides, "rlhydra.check")
    with environment_kept():
        found = list(run_checks(compose_config(overrides, config_dir)))
    if any(finding.outcome == "failed" for finding in found):
        raise CheckError(found)
    return found


def run_checks(config: Config) -> Iterator[Finding]:
    InputChecks().check(config)
    with (
        tempfile.TemporaryDirectory(prefix="rlhydra-check-") as folder,
        ThreadPoolExecutor(2) as threads,
        closing(Trials(config, Path(folder))) as trials,
    ):
        repeating = threads.submit(trials.run, "repeat", kill=True)
        reference = trials.run("reference")
        yield _finding(TRAINS, failure_of(reference))
        if reference.error:
            for name in (MOVES, REPEATS, RESUMES, PLACES, EXPORTS):
                yield Finding(name, "skipped")
            return
        yield _finding(MOVES, findings.unmoved_weights(reference))
        # The next in line starts when a core is free.
        exporting = threads.submit(lambda: repeating.result() and trials.export(reference))
        placed = None if config.env.absent else trials.run("placed", with_worker=True)
        yield from _comparisons(config, reference, repeating.result(), placed)
        cause = "the policy uses a Python value that changes, or a variable that it does not hold."
        yield _finding(EXPORTS, (error, cause) if (error := exporting.result()) else None)


def _comparisons(
    config: Config, reference: Trial, repeat: Trial, placed: Trial | None
) -> Iterator[Finding]:
    """A run that fails counts even where equal weights cannot be expected."""
    excuse = "" if config.env.replayable else "It ran, but env.replayable=false allows differences."
    if repeat.error and repeat.resumed_at is None:
        repeats = _finding(REPEATS, failure_of(repeat, "it fails only now and then, or in saving."))
    else:
        repeats = _finding(REPEATS, findings.unequal_repeat(reference, repeat), excuse)
    yield repeats
    if repeats.outcome == "failed":
        excuse = "It ran, but even a repeat differs."

    if repeat.resumed_at is None:
        yield Finding(RESUMES, "skipped", "The run ended before the kill.")
    elif problem := failure_of(repeat, "a variable or attribute is made only in a new run."):
        yield _finding(RESUMES, problem)
    else:
        yield _finding(RESUMES, findings.unequal_resume(reference, repeat), excuse)

    if config.buffer.in_reverb:
        excuse = "It ran, but Reverb's buffers take no seed. The other checks used buffer=uniform."
    if placed is None:
        yield Finding(PLACES, "skipped", "With env=none there are no workers.")
    elif problem := failure_of(placed, "something exists in the learner's process only."):
        yield _finding(PLACES, problem)
    else:
        yield _finding(PLACES, findings.unequal_placement(reference, placed), excuse)


def _finding(name: str, problem: Problem, excuse: str = "") -> Finding:
    if excuse:
        return Finding(name, "skipped", excuse)
    return Finding(name, "failed", *problem) if problem else Finding(name, "passed")
