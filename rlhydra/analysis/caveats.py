"""What a reader must know before trusting a report's numbers."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from rlhydra.analysis.claims import OTHER_TASKS
from rlhydra.analysis.comparison import Comparison
from rlhydra.analysis.grouping import Group, grouped_by, varies, varying_keys
from rlhydra.analysis.inputs import Input
from rlhydra.analysis.results import Result, end_apart
from rlhydra.analysis.study import Study
from rlhydra.runs.costs import COST, excess_cost
from rlhydra.runs.input_record import shown

_CONDITIONS = ("env.", "dataset.", "train.env_steps", "train.target_return")
_MAX_NAMED = 12


def study_caveats(study: Study) -> list[str]:
    """Those that hold for a later metric alone begin with its name."""
    found = list(caveats(study.first))
    for comparison in study.comparisons[1:]:
        found += [f"{comparison.metric.name}: {c}" for c in caveats(comparison) if c not in found]
    return [*found, *study.notes]


def caveats(comparison: Comparison) -> Iterator[str]:
    if states := Counter(result.status for result in comparison.results if not result.counts):
        counts = ", ".join(f"{count} {state}" for state, count in states.items())
        yield f"{states.total()} of {len(comparison.results)} runs are left out: {counts}."
    if stops := {result.paused_at for result in comparison.results if result.counts} - {None}:
        yield f"Every run is paused by train.stop_at={stops.pop()}, short of its budget."
    warned = ((text, result.env) for result in comparison.results for text in result.warnings)
    for alike in grouped_by(warned, lambda pair: pair[0]):
        envs = dict.fromkeys(env for _, env in alike)
        yield f"In {len(alike)} of the runs on {_listed(envs)}: {alike[0][0]}"
    yield from _import_caveats(comparison)
    yield from _score_caveats(comparison)
    if apart := sorted(comparison.kept_apart):
        kinds = dict.fromkeys(one.kind for one in apart)
        yield (
            f"Seeds are not pooled, since they differ in {_listed(shown(i.name) for i in apart)}. "
            f"To pool them all the same, give {' '.join(f'--allow {kind}' for kind in kinds)}, or "
            f"allow: [{', '.join(kinds)}] in a figure's file."
        )
    yield from _unequal_inputs([result for result in comparison.results if result.counts])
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
    if costly := [name for name, (group, env) in cells.items() if _is_costly(group.counted(env))]:
        yield f"These end above their agent.cost_limit, whatever their score: {_listed(costly)}."
    yield from _withheld_claims(comparison)
    complete = set(comparison.complete)
    partial = [
        group.label for group in comparison.groups if group.is_ranked and group not in complete
    ]
    if partial and comparison.scales:
        yield (
            "Not compared across environments, for lack of a finished run in each: "
            f"{_listed(partial)}."
        )
    own = [group for group in comparison.groups if not group.imported]
    if pooled := {key: None for group in own for key in varying_keys(group.runs)}:
        yield f"--group-by pools runs that differ in {_listed(pooled)}."
    if unequal := _unequal_conditions(comparison):
        yield f"On the same environment, groups also differ in {_listed(unequal)}."
    if uneven := [name for name, (group, env) in cells.items() if end_apart(group.counted(env))]:
        yield f"Runs of different lengths, whose curves end with the shortest: {_listed(uneven)}."
    if len(comparison.drawn) < len(comparison.methods):
        yield (
            f"Figures compare {len(comparison.drawn)} of {len(comparison.methods)} groups: those "
            "that figure.yaml names, and the best by interquartile mean. The tables have them all."
        )


def _is_costly(runs: list[Result]) -> bool:
    limited = [run for run in runs if run.cost_limit is not None and COST in run.rows[-1]]
    return bool(limited and excess_cost([run.rows[-1] for run in limited], limited[0].cost_limit))


def _withheld_claims(comparison: Comparison) -> Iterator[str]:
    verdicts, leads = comparison.verdicts.values(), comparison.leads
    if needs := [verdict.seeds_needed for verdict in verdicts if verdict.seeds_needed]:
        yield (
            f"Too few seeds to show any difference in {len(needs)} of {len(verdicts)} pairs of "
            f"groups. That takes at least {max(needs)} seeds for each group on each task."
        )
    if short := {env: lead.seeds_needed for env, lead in leads.items() if lead.seeds_needed}:
        yield (
            f"Too few seeds for a bold cell on {_listed(short)}. That takes at least "
            f"{max(short.values())} seeds for each group."
        )
    if any(verdict.words == OTHER_TASKS for verdict in (*verdicts, *leads.values())):
        yield (
            "No winner is named among groups that were scored with different settings of the "
            "environment. To compare them all the same, name those keys in --group-by."
        )


def _score_caveats(comparison: Comparison) -> Iterator[str]:
    for env, window in comparison.windows.items():
        if comparison.score.kind == "auc":
            yield (
                f"On {env}, a score is the mean height of a curve from step {window.start:,.0f} to "
                f"{window.end:,.0f}, which all runs share."
            )
        counts = ((group, comparison.misses(group, env)) for group in comparison.groups)
        if misses := [f"{n} of {len(g.counted(env))} of {g.label}" for g, n in counts if n]:
            yield (
                f"On {env}, some runs never reach {comparison.score.goal:g}: {_listed(misses)}. "
                f"One was given only {window.horizon:,.0f} steps, so every run counts as at most "
                "that. The true means may be higher."
            )


def _import_caveats(comparison: Comparison) -> Iterator[str]:
    if not (imported := [group for group in comparison.groups if group.imported]):
        return
    yield (
        f"{_listed(group.own_label for group in imported)}: imported, and not run here. "
        "The task's version and the way of evaluating may differ from ours."
    )
    if unranked := [group.own_label for group in imported if not group.is_ranked]:
        yield f"{_listed(unranked)}: not ranked against greedy evaluations."
    counted = [r for r in comparison.results if r.counts and comparison.score.kind == "final"]
    for ours in grouped_by(counted, lambda result: result.env):
        env, end = ours[0].env, _end(ours)
        for group in (group for group in imported if group.counted(env)):
            if not math.isclose(theirs := _end(group.counted(env)), end, rel_tol=0.01):
                yield (
                    f"On {env}, the final score of {group.label} is at step {theirs:,.0f}, and "
                    f"ours at {end:,.0f}."
                )


def _end(runs: list[Result]) -> float:
    return max(run.end for run in runs)


def _unequal_inputs(results: list[Result]) -> Iterator[str]:
    users: dict[Input, dict[str, list[Result]]] = {}  # the runs of each version of each input
    for result in results:
        for one, version in result.versions.items():
            users.setdefault(one, {}).setdefault(version, []).append(result)
    # Code comes first, so that a folder of data cannot crowd it out.
    differing = sorted((one for one in users if len(users[one]) > 1), key=_is_data)
    shown_at_most = _MAX_NAMED + sum(not _is_data(one) for one in differing)
    for one in differing[:shown_at_most]:
        shares = (
            f"{version} in {len(runs)}, such as {runs[0].path.name}"
            for version, runs in users[one].items()
        )
        yield (
            f"The runs were made with different {'data' if _is_data(one) else 'code'} for "
            f"{shown(one.name)}: {_listed(shares)}. rlhydra diff shows the changes."
        )
    if more := differing[shown_at_most:]:
        yield f"The runs differ in {len(more):,} more files of data."


def _is_data(one: Input) -> bool:
    return one.kind == "changed_data"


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
        if not group.imported
    }
    every = set().union(*seeds.values())
    if every in seeds.values() and "seed" not in comparison.keys:
        for name, own in seeds.items():
            if own != every:
                yield f"{name} lacks seed {', '.join(map(str, sorted(every - own)))}"


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f"; and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return "; ".join(names[:_MAX_NAMED]) + more
