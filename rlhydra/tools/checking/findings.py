"""Reads the trials: what passed, and the likely cause of what did not."""

import math
import textwrap
from typing import Literal, NamedTuple

import numpy as np

from rlhydra.envs.episodes import Segment
from rlhydra.tools.checking.notes import Digests
from rlhydra.tools.checking.trials import Trial

_CAUSES_OF_ERRORS = {
    "No gradients provided": "the loss does not depend on a network that step.descend was given.",
    "as a Python `bool`": "an update is traced into a graph, where `if` cannot test a tensor. "
    "Use tf.where, tf.cond or step.every.",
    "attribute 'numpy'": "an update is traced into a graph, where tensors have no values yet. "
    "Use TensorFlow's operations, and self.log to see a number.",
    "NaN or infinite": "a logarithm, root or division in the loss, or an observation or reward.",
    "cannot be checkpointed": "a list or dict of variables was reordered or shrunk, or the policy "
    "uses a variable that none of its networks holds.",
}
_OWN_NOISE = (
    "In an update, draw from self.generator; in a callback, from run.rng(purpose); in a layer of "
    "your own, through Keras' Dropout or GaussianNoise."
)


class Finding(NamedTuple):
    check: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str = ""  # what was seen, or why it was skipped
    cause: str = ""  # the likely one, of a failure

    def __str__(self) -> str:
        lines = [self.detail, self.cause and f"Likely cause: {self.cause}"]
        outcome = self.outcome.upper() if self.outcome == "failed" else self.outcome
        below = textwrap.indent("\n".join(filter(None, lines)), " " * 9)
        return f"{outcome:9}{self.check}\n{below}".rstrip()


Problem = tuple[str, str] | None  # what was seen, and its likely cause


def failure_of(trial: Trial, cause: str = "the error above.") -> Problem:
    if trial.error is None:
        return None
    known = (text for sign, text in _CAUSES_OF_ERRORS.items() if sign in trial.error)
    return trial.error.strip(), next(known, cause)


def unmoved_weights(trial: Trial) -> Problem:
    notes, still = trial.notes, []
    for part, names in notes.names.items():
        # An earlier moment counts too, since a callback may put weights back.
        histories = zip(*(m.weights[part] for m in notes.moments.values()), strict=True)
        stuck = [name for name, seen in zip(names, histories, strict=True) if len(set(seen)) == 1]
        if len(stuck) == len(names):
            still.append(f"all of {part}")
        elif any("bias" not in name for name in stuck):  # a bias may cancel out
            still.append(f"{len(stuck)} of {len(names)} in {part}, such as {stuck[0]}")
    if not still:
        return None
    return (
        f"These never changed in {trial.run.manifest().updates} updates: {'; '.join(still)}.",
        "a loss misses this network, no step.descend is given it, or a stop_gradient is in the "
        "way. If it is meant to stay as it is, set its trainable to False.",
    )


def unequal_repeat(reference: Trial, repeat: Trial) -> Problem:
    """Compares them as far as the repeat came before it was killed."""
    ours, theirs = reference.notes, repeat.notes
    if parts := _differing(ours.start, theirs.start):
        return (
            f"The first weights of {parts} differ.",
            "an unseeded draw in a constructor. Draw from the rng that it is given.",
        )
    assert ours.first_steps is not None and theirs.first_steps is not None
    seen, acted = _first_differences(ours.first_steps, theirs.first_steps)
    if acted < seen:
        return (
            "The same weights chose other greedy actions on the same observations.",
            "an unseeded draw in a network. Keras' own random layers are seeded for you.",
        )
    if seen < math.inf:
        return (
            f"The same seed and actions led to other observations or rewards, at step {seen}.",
            "an unseeded draw in the environment, or its clock. Call super().reset(seed=seed), "
            "and draw from self.np_random only.",
        )
    if difference := _first_difference(reference, repeat, until=repeat.resumed_at):
        return difference, f"an unseeded draw, such as tf.random.normal or np.random. {_OWN_NOISE}"
    return None


def unequal_resume(reference: Trial, resumed: Trial) -> Problem:
    ours, theirs, at = reference.notes, resumed.notes, resumed.resumed_at
    assert at is not None
    # Values that differ even before the kill, such as times and paths, say nothing.
    early = max(progress for progress in ours.moments if progress < at)
    before, after = ours.moments[early].attributes, theirs.moments[early].attributes
    lost = [
        name
        for name, digest in ours.end.attributes.items()
        if before.get(name) == after.get(name) and theirs.end.attributes.get(name) != digest
    ]
    difference = _first_difference(reference, resumed)
    advice = "An agent keeps it in a tf.Variable that is an attribute, a callback in self.state."
    if lost:
        return (
            f"{', '.join(lost)} did not survive the kill. {difference or ''}".strip(),
            f"state that is not checkpointed. {advice}",
        )
    if difference:
        return (
            difference,
            "state that is not checkpointed: in a global or a closure, in tf.random.* under "
            f"set_seed, or in the environment from one episode to the next. {advice}",
        )
    return None


def unequal_placement(reference: Trial, placed: Trial) -> Problem:
    if not (difference := _first_difference(reference, placed)):
        return None
    return (
        difference,
        "the agent or a callback reaches the environment or the policy through a global, which a "
        "worker's process does not share. Use env.curriculum, or a variable of the policy.",
    )


def _first_difference(reference: Trial, other: Trial, until: int | None = None) -> str | None:
    unit, limit = reference.run.config().unit, math.inf if until is None else until
    ours, theirs = reference.notes.moments, other.notes.moments
    for progress in sorted(at for at in ours.keys() & theirs.keys() if at < limit):
        if parts := _differing(ours[progress], theirs[progress]):
            return f"The weights of {parts} differ from {unit}={max(0, progress)} on."
    for row, other_row in zip(reference.rows, other.rows, strict=False):
        names = [name for name in row | other_row if row.get(name) != other_row.get(name)]
        if names and row[unit] < limit:
            return f"The logged {', '.join(names)} differs at {unit}={row[unit]}."
    return None


def _differing(ours: Digests, theirs: Digests) -> str:
    return ", ".join(part for part in ours.weights if ours.weights[part] != theirs.weights[part])


def _first_differences(ours: Segment, theirs: Segment) -> tuple[float, float]:
    """The first step at which the observation or the last reward differs, and the action."""

    def first(left: np.ndarray, right: np.ndarray) -> float:
        unequal = (left != right).reshape(len(left), -1).any(1)
        return int(unequal.argmax()) if unequal.any() else math.inf

    observed = map(first, ours.observation, theirs.observation)
    return min(first(ours.reward, theirs.reward) + 1, *observed), first(ours.action, theirs.action)
