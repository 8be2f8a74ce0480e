"""What a reader must know before trusting a report's numbers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.grouping import Group, varies, varying_keys
from rlhydra.analysis.results import Result

_CONDITIONS = ("env.", "dataset.", "train.env_steps", "train.target_return")
_FEW_SEEDS = 5
_MOST_NAMED = 12


def caveats(comparison: Comparison) -> Iterator[str]:
    if states := Counter(result.status for result in comparison.results if not result.counts):
        counts = ", ".join(f"{count} {state}" for state, count in states.items())
        yield f"{states.total()} of {len(comparison.results)} runs are left out: {counts}."
    warned = Counter(text for result in comparison.results for text in result.warnings)
    for text, count in warned.items():
        envs = dict.fromkeys(result.env for result in comparison.results if text in result.warnings)
        yield f"In {count} of the runs on {_listed(envs)}: {text}"
    yield from _unequal_code([result for result in comparison.results if result.counts])
    if comparison.populations:
        yield (
            "A population's members copy each other, and its winner was chosen by its score. "
            "For an estimate, run the winner's recipe on fresh seeds."
        )
    cells = {
        f"{group.label} on {env}": (group, env)
        for group in comparison.groups
        for env in comparison.envs
    }
    sizes = {name: len(group.counted(env)) for name, (group, env) in cells.items()}
    if holes := list(_missing_seeds(comparison, cells)):
        yield f"Seeds that other groups have are missing: {_listed(holes)}."
    if single := [name for name, size in sizes.items() if size == 1]:
        yield f"One seed gives no interval: {_listed(single)}."
    if any(1 < size < _FEW_SEEDS for size in sizes.values()):
        yield f"With fewer than {_FEW_SEEDS} seeds, bootstrap intervals tend to be too narrow."
    partial = [group.label for group in comparison.groups if group not in comparison.complete]
    if partial and comparison.scales:
        yield (
            "Not compared across environments, for lack of a finished run in each: "
            f"{_listed(partial)}."
        )
    if pooled := {key: None for group in comparison.groups for key in varying_keys(group.runs)}:
        yield f"--group-by pools runs that differ in {_listed(pooled)}."
    if unequal := _unequal_conditions(comparison):
        yield f"On the same environment, groups also differ in {_listed(unequal)}."
    if uneven := [name for name, (group, env) in cells.items() if _ends_unevenly(group, env)]:
        yield f"Runs of different lengths, whose curves end with the shortest: {_listed(uneven)}."
    if len(comparison.drawn) < len(comparison.groups):
        yield (
            f"Figures compare the {len(comparison.drawn)} best of {len(comparison.groups)} groups "
            "by interquartile mean. The tables have them all."
        )


def _unequal_code(results: list[Result]) -> Iterator[str]:
    users: dict[str, dict[str, dict[str, None]]] = {}  # the runs of each version of each part
    for result in results:
        for stretch in result.stretches:
            for part, version in (stretch.versions | stretch.code).items():
                users.setdefault(part, {}).setdefault(version, {})[str(result.path)] = None
    for part, versions in users.items():
        if len(versions) > 1:
            shares = (
                f"{version} in {len(runs)}, such as {Path(next(iter(runs))).name}"
                for version, runs in versions.items()
            )
            yield (
                f"The runs were made with different code for {part}: {_listed(shares)}. "
                "rlhydra diff shows the changes."
            )


def _unequal_conditions(comparison: Comparison) -> list[str]:
    """Parts of the task or the budget that come with the agent, and so make no groups."""
    runs = [result for result in comparison.results if result.counts]
    every = dict.fromkeys(key for run in runs for key in run.settings)
    keys = [key for key in every if key.startswith(_CONDITIONS) or key == "train.updates"]
    return [key for key in keys if key not in comparison.varying and varies(key, runs, ["env"])]


def _missing_seeds(comparison: Comparison, cells: dict[str, tuple[Group, str]]) -> Iterator[str]:
    """Only where one set of seeds includes all others, so that they were meant to be equal."""
    seeds = {
        name: {run.settings["seed"] for run in group.runs if run.env == env}
        for name, (group, env) in cells.items()
    }
    every = set().union(*seeds.values())
    if every in seeds.values() and "seed" not in comparison.keys:
        for name, own in seeds.items():
            if own != every:
                yield f"{name} lacks seed {', '.join(map(str, sorted(every - own)))}"


def _ends_unevenly(group: Group, env: str) -> bool:
    ends = [run.evaluations[-1][run.unit] for run in group.counted(env)]
    return bool(ends) and min(ends) < 0.99 * max(ends)  # whole episodes overshoot a little


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f"; and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return "; ".join(names[:_MOST_NAMED]) + more
