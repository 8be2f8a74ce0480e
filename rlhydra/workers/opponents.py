"""Who plays the other seats of a game, and the batch that a run's environments make."""

import copy
import hashlib
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np

from rlhydra.config.schema import Config
from rlhydra.envs.batch import Instances
from rlhydra.envs.portable.team_instance import Report
from rlhydra.envs.spaces import Spaces
from rlhydra.envs.team import Team
from rlhydra.envs.team_batch import Opponent, Player, TeamBatch
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.policies.folders import spaces_of
from rlhydra.policies.loading import load_policy, policy_folder
from rlhydra.runs.data_files import file_digest
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import DIGITS, OPPONENTS
from rlhydra.seeding import stream

SELF, RANDOM = "self", "random"


def batch_for(
    config: Config,
    spaces: Spaces,
    evaluation: bool,
    on_step: Callable[[], None] = lambda: None,
    own_randomness: bool = True,
) -> Instances:
    """Of single instances, whatever their number of agents."""
    if not spaces.agents:
        return Instances(config, spaces, evaluation, on_step, own_randomness=own_randomness)
    name = evaluations_opponent(config, spaces) if evaluation else config.env.opponent
    opponent = (
        None if name == SELF else _random(spaces) if name == RANDOM else _stored(name, spaces)
    )
    return TeamBatch(
        config, spaces, evaluation, on_step, own_randomness=own_randomness, opponent=opponent
    )


def evaluations_opponent(config: Config, spaces: Spaces) -> str:
    is_game = (spaces.agents and spaces.agents.in_turns) or config.env.opponent != SELF
    return config.eval.opponent or (RANDOM if is_game and spaces.width > 1 else SELF)


def stored_opponents(config: Config) -> dict[str, Path]:
    """The folders of their policies, by the keys that name them."""
    found = {}
    for key, name in (
        ("env.opponent", config.env.opponent),
        ("eval.opponent", config.eval.opponent),
    ):
        if name not in (None, SELF, RANDOM):
            try:
                found[key] = policy_folder(str(name))
            except RunDirectoryError as error:
                raise ConfigError(f"{key}: is self, random or a path, and {error}") from None
    return found


def opponents_digests(config: Config) -> dict[str, str]:
    """Of their policies as they are now, by the keys that name them. Empty if one has gone."""
    with suppress(ConfigError, OSError):
        return {key: _digest(folder) for key, folder in stored_opponents(config).items()}
    return {}


def changed_opponents(run: RunDirectory) -> list[str]:
    """The keys whose policies are no longer those that the run has played against."""
    record = (manifest := run.manifest()).inputs.data
    if not record.keys() & {*OPPONENTS}:
        return []
    config = run.config()
    with suppress(OSError), chdir(manifest.working_directory):
        now = opponents_digests(config)
        return [key for key in now if key in record and record[key].digest != now[key]]
    return []


def _digest(folder: Path) -> str:
    files = sorted((str(file), file.stat()) for file in folder.rglob("*") if file.is_file())
    digests = [file_digest(name, facts.st_size, facts.st_mtime_ns) for name, facts in files]
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:DIGITS]


def check_opponents(config: Config, spaces: Spaces, training: bool = True) -> None:
    given = {"env.opponent": config.env.opponent, "eval.opponent": config.eval.opponent or SELF}
    for key in (key for key, name in given.items() if name != SELF and spaces.width < 2):
        raise ConfigError(
            f"{key}: {config.env.name} is no PettingZoo environment with several agents."
            + " An argument of its own goes in env.kwargs.opponent." * key.startswith("env")
        )
    for key, folder in stored_opponents(config).items():
        if _seats(theirs := spaces_of(folder)) != _seats(spaces):
            raise ConfigError(
                f"{key}: {given[key]} has played with other agents or spaces than "
                f"{config.env.name} has: {_seats(theirs) or theirs}"
            )
        run = RunDirectory(folder.parent.parent)
        is_changing = folder.name in ("latest", "best") and run.exists()
        if training and is_changing and not run.manifest().finished:
            raise ConfigError(
                f"{key}: {run.path} has not finished, so its policy may still change. Wait for it, "
                "or name an export or one of its policy snapshots."
            )


def _seats(spaces: Spaces) -> dict[str, object]:
    members = spaces.agents.members if spaces.agents else ()
    return {
        m.name: ([x.shape for x in m.leaves if not spaces.is_mask(x)], m.action) for m in members
    }


def _random(spaces: Spaces) -> Opponent:
    team = Team(spaces)

    def for_episode(seed: int) -> Player:
        rng = stream(seed, "opponent")
        return lambda report: team.random_action(report.agent, report.observation, report.info, rng)

    return for_episode


def _stored(path: str, spaces: Spaces) -> Opponent:
    """It plays greedily."""
    loaded, team = load_policy(path), Team(spaces)
    members = Team(loaded.spaces).members

    def for_episode(seed: int) -> Player:
        (policy := copy.copy(loaded)).reset()

        def act(report: Report) -> object:
            member, mask = members[report.agent], None
            if member.mask == "info":
                mask = team.allowed(report.agent, None, report.info).astype(np.int8)
            return policy.act(report.observation, mask, agent=member.name)

        return act

    return for_episode
