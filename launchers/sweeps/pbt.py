"""Population-based training: runs that stop together, after which the worst copy the best."""

from collections.abc import Sequence
from typing import Any

import msgspec

from rlhydra.config.composition import key_of
from rlhydra.config.parsing import convert
from rlhydra.config.schedules import schedulable
from rlhydra.config.schema import Config, Init
from rlhydra.errors import ConfigError, DamagedRunError, RlhydraError
from rlhydra.launchers.dispatch import Strategy
from rlhydra.launchers.status import Status, any_under_way, statuses
from rlhydra.launchers.sweeps.evolution import (
    PopulationSettings,
    Ranges,
    exploit_and_explore,
    initial_members,
    ranked,
)
from rlhydra.launchers.sweeps.planning import Planner
from rlhydra.launchers.sweeps.recipe import how_to_use, write_experiment
from rlhydra.launchers.sweeps.space import SearchSpace
from rlhydra.launchers.sweeps.steering import split_settings, steer
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.costs import excess_cost, limit_of
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.metrics import read_rows
from rlhydra.runs.population import Population
from rlhydra.seeding import stream

_DIVERGED = "NaN or infinite"  # in the message of every DivergedError


def sweep(planner: Planner, values: dict[str, Any]) -> int:
    values, controller = split_settings(values)
    settings = convert(values, PopulationSettings, "hydra.sweeper.")
    setup = PopulationSetup(planner, settings)
    setup.require_same_question()
    sample = msgspec.structs.replace(setup.config(setup.initial_population(), 0), run_dir=None)
    if Population.read(planner.path):  # its members have checkpoints, and need no source any more
        sample = msgspec.structs.replace(sample, init=Init())
    return steer(planner, "population", [sample], controller, lambda: PopulationTraining(setup))


class PopulationSetup:
    """What follows from the command alone. Making it refuses a population that could not run."""

    def __init__(self, planner: Planner, settings: PopulationSettings) -> None:
        self.planner, self.settings = planner, settings
        self._fixed = [str(o.input_line) for o in planner.overrides if not o.is_sweep_override()]
        self.sample = sample = planner.compose(self._fixed)
        self.ranges = self._ranges(planner.overrides)
        first = self._ranges(list(map(planner.parse, settings.first))) if settings.first else {}
        if stray := first.keys() - self.ranges.keys():
            raise ConfigError(f"hydra.sweeper.first: {min(stray)} is not among the searched keys")
        self._first_ranges = {**self.ranges, **first}
        for key, value in (
            ("stop_at", sample.train.stop_at),
            ("target_return", sample.train.target_return),
        ):
            if value is not None:
                raise ConfigError(f"train.{key}: a population's members all stop together")
        if sample.env.absent:
            raise ConfigError("env=none: members are ranked by evaluation, so they need an env")
        interval = settings.interval or sample.eval.every
        learning = range(interval, sample.budget, max(1, interval))
        self.stops = learning[sample.train.warmup_steps // max(1, interval) :]
        if interval < sample.train.steps_per_iteration or not self.stops:
            raise ConfigError(
                f"hydra.sweeper.interval={interval}: needs to be at least "
                f"train.steps_per_iteration={sample.train.steps_per_iteration}, and to end a "
                f"generation between the warm-up and train.{sample.unit}={sample.budget}"
            )
        own = {k: v for k, v in msgspec.to_builtins(settings).items() if k != "interval"}
        self._question = planner.question(own | {"interval": interval})

    def initial_population(self) -> Population:
        rng = stream(self.sample.seed, "population", 0)
        members = initial_members(self._first_ranges, self.settings.population, rng)
        return Population(self._question, self.settings.metric, self.sample.unit, [members])

    def require_same_question(self) -> None:
        if earlier := Population.read(self.planner.path):
            self.planner.require_same("population", earlier.question, self._question)

    def overrides(self, population: Population, member: int) -> list[str]:
        """Of the one unbroken run that would do what this member's lineage has done."""
        texts = list(self._fixed)
        for key in sorted(self.ranges):
            points = population.schedule(member, key)
            schedule = f"{{values:{list(points.values())},at:{list(points)}}}"
            texts += [
                f"++{key}={points[0]}",
                f"++train.schedules.{key.partition('.')[2]}={schedule}",
            ]
        return texts

    def config(self, population: Population, member: int) -> Config:
        """For the latest generation."""
        stop = [f"train.stop_at={at}" for at in self.stops[len(population.generations) - 1 :][:1]]
        config = self.planner.compose([*self.overrides(population, member), *stop])
        return msgspec.structs.replace(config, run_dir=str(self.run(member).path))

    def run(self, member: int) -> RunDirectory:
        return RunDirectory(self.planner.path / f"member={member}")

    def _ranges(self, overrides: Sequence[Any]) -> Ranges:
        keys = [f"agent.{name}" for name in schedulable(self.sample)]
        scheduled = [text.removeprefix("train.schedules.") for text in map(key_of, self._fixed)]
        for key in (key_of(o.get_key_element()) for o in overrides if o.is_sweep_override()):
            if key not in keys:
                raise ConfigError(
                    f"{key}: a population varies only what can be scheduled: {', '.join(keys)}"
                )
            if any(f"agent.{name}.".startswith(f"{key}.") for name in scheduled):
                raise ConfigError(f"{key}: is searched, so it cannot have a schedule of yours")
        space = SearchSpace(overrides)
        for corner in space.corners():
            # A file's schedule of a searched key gives way to the population's.
            unscheduled = [f"++train.schedules.{key.partition('.')[2]}=null" for key in corner]
            texts = [*space.overrides(corner), *unscheduled]
            arguments = self.planner.compose(texts).agent.arguments
            for key in map(key_of, corner):
                if not isinstance(value := arguments[key.partition(".")[2]], int | float):
                    raise ConfigError(f"{key}: a population needs numbers, not {value!r}")
        return {key_of(key): distribution for key, distribution in space.distributions.items()}


class PopulationTraining(Strategy):
    """Every decision is in population.json before it is carried out, and can be carried out again.

    Decisions depend on the seed and the scores alone, so not on placement, timing or kills.
    """

    returns_to_runs = True

    def __init__(self, setup: PopulationSetup) -> None:
        self._setup, self._path = setup, setup.planner.path
        say(f"Training a population of {setup.settings.population} in {self._path}")
        self._population = Population.read(self._path) or setup.initial_population()
        self.runs = list(map(setup.run, range(setup.settings.population)))
        self._is_started = self._start_again = False
        self._record()

    def ask(self) -> list[Config]:
        if self._is_started:
            return []
        configs = [self._setup.config(self._population, at) for at in range(len(self.runs))]
        self._copy_parents(configs)
        # A job of an earlier command may be about to end without a result, so start once more.
        found = statuses([run for run in self.runs if run.exists()])
        self._start_again = not self._start_again and any(status.alive for status in found)
        self._is_started = True
        return configs

    def tell_started(self, started: Sequence[Config], damaged: Sequence[str]) -> None:
        if damaged:  # to go on without a member would change the result
            raise DamagedRunError(damaged[0])

    def tell(self, found: Sequence[Status]) -> None:
        if any_under_way(found):
            return
        self._is_started = False
        if self._start_again:
            return
        self._score(found)
        setup, population = self._setup, self._population
        members, number = population.generations[-1], len(population.generations)
        if number > len(setup.stops):
            population.winner = ranked(members)[0]
        else:
            rng = stream(setup.sample.seed, "population", number)
            population.generations.append(
                exploit_and_explore(members, setup.ranges, setup.settings, rng)
            )
        self._record()

    def _record(self) -> None:
        self._population.write(self._path)
        if self._population.winner is not None:
            self._conclude(self._population.winner)
            self.done = True

    def _copy_parents(self, configs: Sequence[Config]) -> None:
        """No parent is replaced in the same generation, and none goes on before this is done."""
        population = self._population
        if population.copied < len(population.generations):
            for at, member in enumerate(population.generations[-1]):
                if member.parent != at:
                    self.runs[at].become_copy_of(self.runs[member.parent], configs[at])
            population.copied = len(population.generations)
            population.write(self._path)

    def _score(self, found: Sequence[Status]) -> None:
        population, metric = self._population, self._population.metric
        members = population.generations[-1]
        for member, run, status in zip(members, self.runs, found, strict=True):
            member.progress = status.progress
            if status.status == "finished":
                last = read_rows(run.metrics_file)[-1]
                if (score := last.get(metric)) is None:
                    raise ConfigError(
                        f"hydra.sweeper.metric={metric}: {run.metrics_file} ends without it"
                    )
                member.score, member.excess = score, excess_cost([last], limit_of(run))
            elif _DIVERGED not in (status.error or ""):
                # To rank it last would let a bad node decide the result.
                raise RlhydraError(
                    f"{status.name} is {status.status}. {status.error or ''}\n"
                    "Repeat the command, or use rlhydra resume, to try it again."
                )
        if not (order := ranked(members)):
            raise RlhydraError(f"Every member diverged; see rlhydra status {self._path}")
        best = members[order[0]]
        shown = " ".join(f"{key}={value:.3g}" for key, value in best.values.items())
        say(
            f"Generation {len(population.generations)} of {len(self._setup.stops) + 1}: "
            f"member {order[0]} leads with {best.score:.6g} ({shown})"
            + (f"; {lost} diverged" if (lost := len(members) - len(order)) else "")
        )

    def _conclude(self, winner: int) -> None:
        setup, population = self._setup, self._population
        for run in self.runs:
            Checkpoints(run.checkpoints).prune(kept=1)
        score, excess = ((last := population.generations[-1][winner]).score, last.excess)
        verdict = (
            f"Member {winner} is chosen, with {population.metric} {score:.6g}. That score chose "
            "it, so it is partly luck; for an estimate, run the recipe on other seeds."
        ) + " No member keeps agent.cost_limit, and this one comes closest." * bool(excess)
        overrides = [*setup.overrides(population, winner), f"seed={setup.sample.seed}"]
        path = write_experiment(setup.planner, overrides, verdict, with_seed=True)
        say(f"{verdict}\nIts recipe is {path}: use {how_to_use(setup.planner)}")
