"""A hyperparameter search: trials over several seeds, pruning, and finals on fresh seeds."""

import functools
import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from rlhydra import significance
from rlhydra.config.composition import key_of
from rlhydra.config.parsing import convert
from rlhydra.config.schema import Config
from rlhydra.errors import ChangedDataError, ConfigError, RlhydraError, RunDirectoryError
from rlhydra.launchers.cancel import ask_to_stop
from rlhydra.launchers.dispatch import Strategy
from rlhydra.launchers.status import Status, any_under_way
from rlhydra.launchers.sweeps.optuna_study import SearchSettings, open_study, require_same_search
from rlhydra.launchers.sweeps.planning import Planner
from rlhydra.launchers.sweeps.recipe import how_to_use, write_experiment
from rlhydra.launchers.sweeps.space import SearchSpace
from rlhydra.launchers.sweeps.steering import split_settings, steer
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.costs import excess_cost, limit_of
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import Row, read_rows
from rlhydra.runs.scores import Score, Window
from rlhydra.seeding import draw_seed, stream
from rlhydra.system.files import write_json

Runs = list[RunDirectory]
_SCORE_KEY = "hydra.sweeper.score"
_Trial = optuna.Trial | FrozenTrial
_WORDS = {TrialState.COMPLETE: "complete", TrialState.PRUNED: "pruned", TrialState.FAIL: "failed"}
# Optuna's sampler ignores a failed trial, so one that its own values ruined gets this score.
_WORST = -math.inf
# A trial above its agent.cost_limit scores this times one more than its excess, below all others.
_OVER_THE_LIMIT = -1e200
# In the error of a run that the machine ended, which says nothing about its values.
_MISHAP = re.compile(
    r"SIG(KILL|TERM|BUS)|OSError|No space left|disk is full|quota|The learner waited|"
    r"jobs in a row|CUDA_ERROR"
)


class _Loss(NamedTuple):
    """Why a run has no score."""

    cause: str
    own_fault: bool  # it diverged or raised, as it would again with these values


def sweep(planner: Planner, values: dict[str, Any]) -> int:
    values, controller = split_settings(values)
    settings = convert(values, SearchSettings, "hydra.sweeper.")
    space = SearchSpace(planner.overrides)
    samples = [planner.compose(space.overrides(corner)) for corner in space.corners()]
    if any(sample.env.absent for sample in samples):
        raise ConfigError("env=none: a search scores its trials by evaluation, so it needs an env")
    Score.parse(settings.score, _SCORE_KEY)
    require_same_search(planner, settings)
    make = functools.partial(Search, planner, settings, space, samples)
    return steer(planner, "search", samples, controller, make)


class Search(Strategy):
    """The best trials' scores are lucky by selection, so finals on fresh seeds decide."""

    def __init__(
        self,
        planner: Planner,
        settings: SearchSettings,
        space: SearchSpace,
        samples: Sequence[Config],
    ) -> None:
        say(f"Searching in {planner.path}")
        self._planner, self._settings, self._space = planner, settings, space
        self._study, seed = open_study(planner, settings), samples[0].seed
        self._scoring = Score.parse(settings.score, _SCORE_KEY)
        # Settled beforehand, since a trial's score must not change with the later ones.
        spans = [(min(one.eval.every or one.budget, one.budget), one.budget) for one in samples]
        self._window = Window.of(spans, [True] * len(spans))
        self._misses: dict[int, int] = {}  # each finalist's fresh seeds that never reach the goal
        self._seeds = range(seed, seed + settings.seeds)
        self._final_seeds = range(self._seeds.stop, self._seeds.stop + settings.final_seeds)
        self._unfinished = self._study.get_trials(states=[TrialState.RUNNING])
        self._active: list[optuna.Trial] = []
        self._finalists: list[FrozenTrial] | None = None
        self._excess: dict[int, float] = {}  # of each finalist's cost on the fresh seeds

    def ask(self) -> list[Config]:
        if self._finalists is not None:
            return []
        configs = []
        for trial in self._next_trials():
            try:
                configs += self._configs(trial, self._seeds)
            except ConfigError as error:  # an impossible combination
                self._end(trial.number, TrialState.COMPLETE, str(error), _WORST)
            else:
                self._active.append(trial)
        if self._active:
            self.runs = [run for trial in self._active for run in self._runs(trial, self._seeds)]
            return configs
        complete = self._study.get_trials(states=[TrialState.COMPLETE])
        scored = [trial for trial in complete if trial.value != _WORST]
        self._finalists = sorted(scored, key=lambda t: -(t.value or 0))[: self._settings.finalists]
        for finalist in self._finalists:
            configs += self._configs(finalist, self._final_seeds)
        self.runs = [RunDirectory.for_config(config) for config in configs]
        return configs

    def tell(self, found: Sequence[Status]) -> None:
        by_path = {status.path: status for status in found}
        if self._finalists is None:
            self._active = [trial for trial in self._active if self._goes_on(trial, by_path)]
        elif not any_under_way(found):
            self._conclude(self._final_scores(self._finalists, by_path))
            self.done = True

    def _next_trials(self) -> Iterator[optuna.Trial]:
        """Those that an earlier command left, and then new ones for as long as there is room."""
        study, settings = self._study, self._settings
        while self._unfinished:
            if (trial := self._unfinished.pop(0)).params.keys() == self._space.distributions.keys():
                yield optuna.Trial(study, trial._trial_id)
            else:
                self._end(trial.number, TrialState.FAIL, "killed while it was being sampled")
        while len(self._active) < settings.parallel and len(study.trials) < settings.trials:
            # Seeded for each trial, or a resumed search would repeat its first draws.
            seed = draw_seed(stream(self._seeds[0], "trial", len(study.trials)))
            study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=settings.startup_trials, seed=seed, constant_liar=True
            )
            yield study.ask(self._space.distributions)

    def _runs(self, trial: _Trial, seeds: range) -> Runs:
        return [RunDirectory(self._planner.path / f"trial={trial.number},seed={n}") for n in seeds]

    def _configs(self, trial: _Trial, seeds: range) -> list[Config]:
        overrides = [text for text in self._space.overrides(trial.params) if key_of(text) != "seed"]
        return [
            msgspec.structs.replace(
                self._planner.compose([*overrides, f"seed={seed}"]), run_dir=str(run.path)
            )
            for seed, run in zip(seeds, self._runs(trial, seeds), strict=True)
        ]

    def _final_scores(
        self, finalists: Sequence[FrozenTrial], found: Mapping[str, Status]
    ) -> dict[int, list[float]]:
        scores = {}
        for trial in finalists:
            number, runs = trial.number, self._runs(trial, self._final_seeds)
            if not (lost := _first_lost(runs, found)):
                curves = list(map(self._evaluations, runs))
                scores[number] = [
                    self._of_run(run, rows) for run, rows in zip(runs, curves, strict=True)
                ]
                self._excess[number] = excess_cost([rows[-1] for rows in curves], limit_of(runs[0]))
                self._misses[number] = sum(map(self._never_reaches, curves))
                say(f"Finalist {number} scored {self._shown(statistics.fmean(scores[number])):.6g}")
            elif lost.own_fault:
                say(f"Finalist {number} failed: {lost.cause}")
            else:  # to drop it would let a bad node choose the winner
                raise RlhydraError(
                    f"Finalist {number} lacks a run: {lost.cause}\n"
                    "Repeat the command, or use rlhydra resume, to try it again."
                )
        return scores

    def _goes_on(self, trial: optuna.Trial, found: Mapping[str, Status]) -> bool:
        runs = self._runs(trial, self._seeds)
        if lost := _first_lost(runs, found):
            ask_to_stop(runs, "another seed of its trial failed")
            if lost.own_fault:
                self._end(trial.number, TrialState.COMPLETE, lost.cause, _WORST)
            else:
                self._end(trial.number, TrialState.FAIL, lost.cause)
            return False
        curves = [self._evaluations(run) for run in runs]
        finished = all(found[str(run.path)].status == "finished" for run in runs)
        reported = len(self._study.trials[trial.number].intermediate_values)
        for step in range(reported, min(map(len, curves))):
            rows = [curve[step] for curve in curves]
            trial.report(
                self._score(runs, rows, [row[self._settings.metric] for row in rows]), step
            )
            if not finished and trial.should_prune():
                ask_to_stop(runs, "pruned")
                self._end(trial.number, TrialState.PRUNED, f"at evaluation {step + 1}")
                return False
        if finished:
            own = [self._of_run(run, curve) for run, curve in zip(runs, curves, strict=True)]
            score = self._score(runs, [curve[-1] for curve in curves], own)
            remark = (
                f"{self._shown(score):.6g}" if score > _OVER_THE_LIMIT else "by agent.cost_limit"
            )
            if misses := sum(map(self._never_reaches, curves)):
                remark += f"; {misses} of its {len(runs)} runs never reach {self._scoring.goal:g}"
            self._end(trial.number, TrialState.COMPLETE, remark, score)
        return not finished

    def _score(self, runs: Runs, rows: Sequence[Row], scores: Sequence[float]) -> float:
        """The mean of a trial's `scores`, unless these evaluations of its runs cost too much."""
        if excess := excess_cost(rows, limit_of(runs[0])):
            return _OVER_THE_LIMIT * (1 + excess)
        return statistics.fmean(scores)

    def _of_run(self, run: RunDirectory, rows: Sequence[Row]) -> float:
        """Higher is better, so steps count as negative."""
        if self._scoring.kind == "final":
            return rows[-1][self._settings.metric]
        unit = "env_steps" if run.stored_values()["train"]["updates"] is None else "updates"
        curve = np.array([[row[unit], row[self._settings.metric]] for row in rows], float)
        return self._shown(self._scoring.of(curve, self._window))

    def _shown(self, score: float) -> float:
        return -score if self._scoring.kind == "steps_to" else score

    def _never_reaches(self, rows: Sequence[Row]) -> bool:
        values = np.array([row[self._settings.metric] for row in rows])
        return self._scoring.kind == "steps_to" and not self._scoring.reached(values).any()

    def _evaluations(self, run: RunDirectory) -> list[Row]:
        metric = self._settings.metric
        evaluations = [row for row in read_rows(run.metrics_file) if "eval/return" in row]
        if not all(metric in row for row in evaluations):
            raise ConfigError(
                f"hydra.sweeper.metric={metric}: {run.metrics_file} has no such value"
            )
        return evaluations

    def _end(self, number: int, state: TrialState, remark: str, score: float | None = None) -> None:
        trial = self._study.tell(number, score, state)
        shown = " ".join(f"{key_of(key)}={value}" for key, value in trial.params.items())
        say(f"Trial {number} ({shown}): {_state(trial)}, {remark}")

    def _conclude(self, finals: Mapping[int, list[float]]) -> None:
        means = {number: statistics.fmean(scores) for number, scores in finals.items()}
        winner = max(
            means, key=lambda n: (-self._excess[n], means[n], -self._misses[n]), default=None
        )
        shown = {number: list(map(self._shown, scores)) for number, scores in finals.items()}
        trials = [
            {
                "trial": trial.number,
                "state": _state(trial),
                "params": {key_of(key): value for key, value in trial.params.items()},
                "score": self._shown(trial.value or 0.0) if _state(trial) == "complete" else None,
                "final_scores": shown.get(trial.number),
            }
            for trial in self._study.trials
        ]
        clear, finding = False, "No finalist keeps agent.cost_limit, and this one comes closest."
        if winner is not None and not self._excess[winner]:
            clear, finding = _judge(
                {n: x for n, x in finals.items() if not self._excess[n]}, winner
            )
        outcome = {"winner": winner, "clear": clear, "trials": trials}
        write_json(self._planner.path / "search.json", outcome)
        if winner is None:
            raise RlhydraError(
                f"No trial completed its runs; see rlhydra status {self._planner.path}"
            )
        measure = self._settings.metric
        measure += f" ({self._settings.score})" * (self._scoring.kind != "final")
        if misses := self._misses[winner]:
            finding = (
                f"{misses} of them never reach {self._scoring.goal:g}, and count as "
                f"{self._window.horizon:,.0f} steps. {finding}"
            )
        verdict = (
            f"Trial {winner} is chosen, with a mean {measure} of "
            f"{self._shown(means[winner]):.6g} on {len(self._final_seeds)} fresh seeds. {finding}"
        ).strip()
        overrides = self._space.overrides(self._study.trials[winner].params)
        path = write_experiment(self._planner, overrides, verdict)
        say(f"{verdict}\nIt is in {path}: use {how_to_use(self._planner)}")


def _state(trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE and (trial.value or 0) <= _OVER_THE_LIMIT:
        return "failed" if trial.value == _WORST else "too costly"
    return _WORDS[trial.state]


def _judge(finals: Mapping[int, list[float]], winner: int) -> tuple[bool, str]:
    """Whether the seeds show that it beats every other finalist, and that in words."""
    others = {number: [np.array(scores)] for number, scores in finals.items()}
    ours = others.pop(winner)
    level = significance.ERROR_RATE / len(finals)  # luck could have put any of them first
    if not others:
        return False, ""
    if not all(significance.can_show(ours, theirs, level) for theirs in others.values()):
        needed = significance.seeds_needed(1, level)
        return False, (
            "These are too few to tell the finalists apart, which takes at least "
            f"hydra.sweeper.final_seeds={needed}."
        )
    if close := [n for n, s in others.items() if significance.p_value(ours, s, level) > level]:
        return False, f"They do not show that it beats trial {' or '.join(map(str, close))}."
    return True, "They show that it beats every other finalist."


def _first_lost(runs: Runs, found: Mapping[str, Status]) -> _Loss | None:
    """One that is the run's own fault comes first."""
    losses = filter(None, (_loss(run, found[str(run.path)]) for run in runs))
    return max(losses, key=lambda loss: loss.own_fault, default=None)


def _loss(run: RunDirectory, status: Status) -> _Loss | None:
    try:
        read_rows(run.metrics_file)
    except RunDirectoryError as error:
        return _Loss(str(error), own_fault=False)
    if status.status != "failed" and (status.status == "finished" or status.under_way):
        return None
    if status.status == "failed" and run.manifest().inputs.refused:  # as every later run would
        raise ChangedDataError(f"{status.name}: {status.error}")
    cause = (status.error or status.note or "its process is gone").splitlines()[-1]
    return _Loss(f"{status.name}: {cause}", status.status == "failed" and not _MISHAP.search(cause))
