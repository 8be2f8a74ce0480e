"""Reads a run's metrics and steps for the usual reasons why it does not learn."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rlhydra.analysis.results import RETURN, Result
from rlhydra.errors import RunDirectoryError
from rlhydra.runs.costs import COST
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.observed import Observed
from rlhydra.system.precision import entry_name, float32_step, may_be_lost

_FEWEST_STEPS = 200  # below which nothing can be told
_SATURATED = 0.9  # of the actions; a good gait may have two thirds at their bounds
_COLLAPSED_SHARE = 0.03  # of the largest entropy of a choice
_COLLAPSED_NATS = -2.6  # for each axis: that of a Gaussian with a deviation of 0.018
_CLIPPED = 0.2  # of a categorical target
_TINY = 1e-4  # of the widest entry's range
_RARE_SUCCESS = 0.05
_MOST_NAMED = 6


class Finding(NamedTuple):
    kind: str  # what is wrong, in a few words
    evidence: str
    cure: str
    metrics: tuple[str, ...] = ()  # whose curves show it

    def __str__(self) -> str:
        return f"{self.kind}. {self.evidence} {self.cure}"


class Diagnosis(NamedTuple):
    findings: list[Finding]
    all_clear: str  # what to say if there are none


def diagnosis(result: Result) -> Diagnosis:
    run = _Run(result)
    findings = [finding for check in _CHECKS for finding in check(run)]
    return Diagnosis(findings, _all_clear(run))


class _Run:
    def __init__(self, result: Result) -> None:
        self.result, self.settings, self.observed = result, result.settings, Observed()
        with suppress(RunDirectoryError):
            self.observed = Observed.read(RunDirectory(result.path).observed_file)
        self.has_dataset = bool(
            self.settings.get("dataset.path") or self.settings.get("dataset.id")
        )
        self.has_steps = self.observed.steps >= _FEWEST_STEPS

    def curve(self, metric: str) -> np.ndarray:
        return np.array([row[metric] for row in self.result.rows if metric in row], float)

    def lately(self, metric: str) -> float:
        return _lately(self.curve(metric))

    @functools.cached_property
    def returns(self) -> dict[str, np.ndarray]:
        """Its curves, by their words. In a game against itself, training's says nothing."""
        metrics = {"evaluation return": RETURN, "training return": "train/return"}
        if len(self.curve("eval/win_rate")) and self.settings["env.opponent"] == "self":
            del metrics["training return"]
        return {name: own for name, metric in metrics.items() if len(own := self.curve(metric)) > 1}

    @functools.cached_property
    def has_learned(self) -> bool:
        return any(map(_has_risen, self.returns.values()))

    @property
    def progress(self) -> str:
        """A sentence."""
        moves = [
            f"{name} went from {x[0]:,.4g} to {_lately(x):,.4g}" for name, x in self.returns.items()
        ]
        return (
            f"Its {', and its '.join(moves)}."
            if moves
            else "It has too few returns to show a gain."
        )

    @property
    def is_a_stock_task(self) -> bool:
        """Some of those have idle entries, which are no slip of the user's."""
        import gymnasium

        target, name = self.settings["env._target_"] or "", self.result.env
        wrapped = any(self.settings.get(f"env.{key}") for key in ("wrappers", "train_wrappers"))
        entry = getattr(gymnasium.registry.get(name), "entry_point", None)
        is_gymnasiums = not target and str(entry).startswith("gymnasium.")
        return not wrapped and (
            is_gymnasiums or target.startswith("rlhydra.") or name.startswith("Fetch")
        )


def _lately(values: np.ndarray) -> float:
    """The mean of the last fifth; NaN if there are none."""
    return float(values[-max(1, len(values) // 5) :].mean()) if len(values) else math.nan


def _has_risen(returns: np.ndarray) -> bool:
    """By more than its noise, and has kept half of its best gain."""
    gain = _lately(returns) - returns[0]
    noise = np.median(np.abs(np.diff(returns))) if len(returns) > 3 else abs(returns[0]) / 10
    return bool(gain > 2 * noise and gain > (returns.max() - returns[0]) / 2)


def _no_reward(run: _Run) -> Iterator[Finding]:
    seen = run.observed
    is_constant = run.has_steps and seen.lowest_reward == seen.highest_reward
    if is_constant and not (seen.highest_reward and seen.terminations):  # or lasting pays
        ends = "" if seen.terminations else ", and no episode terminated"
        yield Finding(
            "No reward was ever seen",
            f"All {seen.steps:,} steps paid {seen.highest_reward:g}{ends}, so no action looks "
            "better than another.",
            "Check the dataset's rewards."
            if run.result.unit == "updates"
            else "Check that step returns the reward. If it is only rare, try intrinsic=rnd, "
            "buffer=her, env.curriculum, or demonstrations as dataset.path.",
            ("train/return",),
        )


def _inflated_values(run: _Run) -> Iterator[Finding]:
    seen, settings, values = run.observed, run.settings, run.curve("eval/value")
    if not (run.has_steps and len(values)):
        return
    gamma = max([settings.get("agent.gamma", 1.0), *run.curve("agent/gamma")])
    lengths = [*run.curve("train/episode_length"), *run.curve("eval/episode_length")]
    horizon = 1 / (1 - gamma) if gamma < 1 else max(lengths, default=math.inf)
    scale = RunDirectory(run.result.path).manifest().reward_scale
    largest = max(abs(seen.lowest_reward), abs(seen.highest_reward))
    # What the agent may add to a reward or take from it, in the environment's units. A temperature
    # rises only while the entropy is negative, so its first value bounds the gain.
    temperatures = run.curve("agent/temperature") * seen.action_numbers
    temperatures /= settings.get("agent.reward_scale", 1)
    if settings.get("agent.normalize_rewards"):  # then they are in units of the returns' deviation
        temperatures *= largest * math.sqrt(min(horizon, seen.steps))
    shift, bonus = settings["train.reward_shift"], np.max(run.curve("intrinsic/bonus"), initial=0)
    gain = (max(0, shift) + bonus + temperatures[:1].sum()) / scale
    loss = (max(0, -shift) + np.max(temperatures, initial=0)) / scale
    least, most = (
        min(0, seen.lowest_reward - loss) * horizon,
        max(0, seen.highest_reward + gain) * horizon,
    )
    margin = max(1, largest * horizon / 2)
    # An offline agent may be pessimistic on purpose.
    is_low = values[-1] < least - margin and not run.has_dataset
    if is_low or values[-1] > most + margin:
        got = run.curve("eval/discounted_return")
        yield Finding(
            f"Its values are far {'below' if is_low else 'above'} any possible return",
            f"The critic expects {values[-1]:,.4g} (eval/value). Steps have paid from "
            f"{seen.lowest_reward:.4g} to {seen.highest_reward:.4g}, so at gamma={gamma:g} only "
            f"{least:,.4g} to {most:,.4g} is possible"
            + (f", and evaluation got {got[-1]:,.4g}." if len(got) else "."),
            "Unless your agent changes the reward, its critic has diverged. Try a lower "
            "agent.learning_rate or agent.gamma, or network.critic.layer_norm=true.",
            ("eval/value", "eval/discounted_return"),
        )


def _clipped_returns(run: _Run) -> Iterator[Finding]:
    bounds = {
        "agent/clipped_mass": "agent.lowest_return and agent.highest_return",
        "agent/edge_mass": "agent.value_bound",
    }
    for metric, keys in bounds.items():
        if (share := run.lately(metric)) > _CLIPPED:
            yield Finding(
                "Its returns do not fit the critic's atoms",
                f"{share:.0%} of the targets' mass is cut off at a bound ({metric}).",
                f"Widen {keys}, or lower train.reward_scale.",
                (metric, "eval/value"),
            )


def _broken_limit(run: _Run) -> Iterator[Finding]:
    limit, costs = run.result.cost_limit, run.curve(COST)
    if limit is not None and len(costs) and costs[-1] > limit:
        yield Finding(
            "Its policy breaks the cost limit",
            f"The last evaluation cost {costs[-1]:.4g}, and agent.cost_limit is {limit:g}.",
            "The cost swings around the limit, so policy/best may keep it. If it never does, try a "
            "higher agent.multiplier_rate, or fewer agent.cost_episodes.",
            (COST, "agent/multiplier"),
        )


def _saturated_actions(run: _Run) -> Iterator[Finding]:
    metrics = ("train/actions_at_bounds", "eval/actions_at_bounds")
    shares = {metric: share for metric in metrics if (share := run.lately(metric)) >= _SATURATED}
    for metric, share in [] if run.has_learned else list(shares.items())[:1]:
        yield Finding(
            "Its actions are saturated",
            f"{share:.0%} of them are at a bound ({metric}), where they hardly learn. "
            + run.progress,
            "Try agent.normalize_observations=true, a lower agent.learning_rate, or smaller "
            "rewards by train.reward_scale.",
            (metric, "train/return"),
        )


def _collapsed_entropy(run: _Run) -> Iterator[Finding]:
    seen, entropy = run.observed, run.lately("eval/entropy")
    least = _COLLAPSED_SHARE * np.log(seen.choices).sum() + _COLLAPSED_NATS * seen.action_numbers
    if run.has_steps and entropy < least and not run.has_learned:
        keys = ("agent.entropy_weight", "agent.initial_log_std", "agent.target_entropy")
        higher = [k for k in keys if k in run.settings and (seen.action_numbers or k == keys[0])]
        yield Finding(
            "Its entropy has collapsed",
            f"It is {entropy:.3g} (eval/entropy), so it has stopped exploring. {run.progress}",
            "Try a lower agent.learning_rate" + "".join(f", or a higher {k}" for k in higher) + ".",
            ("eval/entropy", "train/return"),
        )


def _idle_observations(run: _Run) -> Iterator[Finding]:
    if not (run.has_steps and (spans := run.observed.spans)) or run.is_a_stock_task:
        return
    low, high = (
        np.concatenate([np.ravel(getattr(s, end)) for s in spans.values()])
        for end in ("low", "high")
    )
    width, lost = high.astype(float) - low, may_be_lost(low, high)
    places = [(name, s.low.shape, at) for name, s in spans.items() for at in range(s.low.size)]

    def named(flags: np.ndarray) -> str:
        names = [entry_name(*places[at]) for at in np.flatnonzero(flags)[:_MOST_NAMED]]
        return ", ".join(names) + f" and {flags.sum() - len(names):,} more" * int(
            flags.sum() > len(names)
        )

    if lost.any():
        size = high[lost][0]
        yield Finding(
            "Part of the observation may be lost in float32",
            f"{named(lost)}: about {size:.6g} throughout, where float32 has steps of "
            f"{float32_step(size):.3g}. Anything finer never reaches the agent.",
            "Subtract the offset before it becomes float32, in the environment or in env.wrappers.",
        )
    if (constant := (width == 0) & ~lost).any():
        yield Finding(
            "Part of the observation never varies",
            f"{named(constant)}: the same in all {run.observed.steps:,} steps.",
            "If that is a surprise, check that step and reset fill it in. Otherwise it does no "
            "harm, and network.actor.observes or env.wrappers can leave it out.",
        )
    tiny = (width > 0) & (width < _TINY * width[~lost].max(initial=0)) & ~lost
    if tiny.any() and not run.settings.get("agent.normalize_observations"):
        yield Finding(
            "Part of the observation varies too little to be noticed",
            f"{named(tiny)}: a range of at most {width[tiny].max():.3g}, beside "
            f"{width[~lost].max():.3g} in another entry.",
            "Set agent.normalize_observations=true.",
        )


def _never_succeeds(run: _Run) -> Iterator[Finding]:
    seen, prefix = run.observed, "env.info_metrics."
    keys = [key.removeprefix(prefix) for key in run.settings if key.startswith(prefix)]
    for key in [key for key in keys if "success" in key.lower()][:1]:
        rates = [
            rate for use in ("train", "eval") if not math.isnan(rate := run.lately(f"{use}/{key}"))
        ]
        if (
            seen.truncations >= 5
            and not seen.terminations
            and max(rates, default=1) < _RARE_SUCCESS
        ):
            yield Finding(
                "Every episode ends at the time limit",
                f"All {seen.truncations:,} did, and {key} is {max(rates):.2g}.",
                "Unless it only needs more training, the limit may be too short for the task "
                "(env.kwargs.max_episode_steps). If success is meant to end an episode, return "
                "terminated=True with it.",
                (f"train/{key}", "train/episode_length"),
            )


def _all_clear(run: _Run) -> str:
    if not run.observed.steps and run.result.rows:
        return "Nothing can be told, since the run was made before steps were recorded for this."
    if not run.has_steps:
        return "Nothing can be told yet, since the run has made too few steps."
    doubt = "" if run.has_learned or not run.returns else ", but there is no clear gain either"
    return f"Nothing looks wrong{doubt}. {run.progress if run.returns else ''}".strip()


_CHECKS: tuple[Callable[[_Run], Iterator[Finding]], ...] = (
    _no_reward,
    _inflated_values,
    _clipped_returns,
    _broken_limit,
    _saturated_actions,
    _collapsed_entropy,
    _idle_observations,
    _never_succeeds,
)
