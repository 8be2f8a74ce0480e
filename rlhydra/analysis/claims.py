"""What a report may claim. Its verdicts share one error rate, and so do its bold cells."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rlhydra import significance
from rlhydra.analysis.grouping import TASK_KEYS, Group

TOO_FEW_SEEDS = "too few seeds"
OTHER_TASKS = "tasks differ"
BEST = "best"
_UNCLEAR = "no clear difference"

Pair = tuple[Group, Group]


class Verdict(NamedTuple):
    words: str
    p_value: float | None = None  # adjusted for its family
    seeds_needed: int | None = None  # for each group on each task, if there are too few


class Judge:
    def __init__(self, lower_is_better: bool, keys: Sequence[str], metrics: int) -> None:
        """`keys` are those that the user has grouped by. Metrics share the error rate evenly."""
        self._sign = -1 if lower_is_better else 1
        self._keys, self._metrics = keys, metrics

    def pairs(
        self, chances: Mapping[Pair, float], envs: Sequence[str], family: int
    ) -> dict[Pair, Verdict]:
        """By each pair's probability of improvement.

        The `family` counts every pair of rivals, since their scores chose the pairs that are shown.
        """
        tests = {}
        for (x, y), chance in chances.items():
            ahead, behind = (x, y) if chance >= 0.5 else (y, x)
            words = "x is better" if ahead is x else "y is better"
            tests[x, y] = self._test(words, ahead, [behind], envs, family)
        return self._corrected(tests, family)

    def leaders(self, rankings: Mapping[str, tuple[str, Sequence[Group]]]) -> dict[str, Verdict]:
        """For each task with its groups, whether the first of them beats every other."""
        tests = {
            name: self._test(BEST, best, others, [env], len(rankings))
            for name, (env, (best, *others)) in rankings.items()
        }
        return self._corrected(tests, len(rankings))

    def _test(
        self, words: str, leader: Group, others: Sequence[Group], envs: Sequence[str], family: int
    ) -> Verdict:
        if any(self._tasks_differ(leader, other, env) for other in others for env in envs):
            return Verdict(OTHER_TASKS)
        candidates = 1 + len(others)  # any of which luck could have put first
        level = significance.ERROR_RATE / (self._metrics * family * candidates)
        ours, rivals = self._scores(leader, envs), [self._scores(o, envs) for o in others]
        if not all(significance.can_show(ours, theirs, level) for theirs in rivals):
            return Verdict(TOO_FEW_SEEDS, None, significance.seeds_needed(len(envs), level))
        p_values = [significance.p_value(ours, theirs, level) for theirs in rivals]
        for theirs in rivals if any(map(leader.failures, envs)) else ():
            # Its failed runs count as the worst, or it would gain by failing on its bad seeds.
            with_failures = [
                np.append(x, [min(x.min(), y.min())] * leader.failures(env))
                for x, y, env in zip(ours, theirs, envs, strict=True)
            ]
            p_values.append(significance.p_value(with_failures, theirs, level))
        return Verdict(words, max(p_values) * candidates * self._metrics)

    def _corrected(
        self, tests: Mapping[significance.Claim, Verdict], family: int
    ) -> dict[significance.Claim, Verdict]:
        p_values = {claim: t.p_value for claim, t in tests.items() if t.p_value is not None}
        return dict(tests) | {
            claim: Verdict(tests[claim].words if p <= significance.ERROR_RATE else _UNCLEAR, p)
            for claim, p in significance.holm(p_values, family).items()
        }

    def _scores(self, group: Group, envs: Sequence[str]) -> list[np.ndarray]:
        return [self._sign * group.scores(env) for env in envs]

    def _tasks_differ(self, x: Group, y: Group, env: str) -> bool:
        """Unless that is all that they differ in, or was asked for. An import's task is unknown."""
        apart = [key for key in x.values if x.values[key] != y.values[key]]
        asked = apart if all(key.startswith(TASK_KEYS) for key in apart) else self._keys
        ours, theirs = (
            {
                (key, repr(value))
                for run in group.counted(env)
                for key, value in run.settings.items()
                if key.startswith(TASK_KEYS) and key not in asked
            }
            for group in (x, y)
        )
        return ours != theirs and not (x.imported or y.imported)
