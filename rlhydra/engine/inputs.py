"""What a run takes from outside its config, read and checked before any process starts."""

import importlib.metadata
import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from rlhydra.buffers.memory import check_replay_fits, replay_size
from rlhydra.config.network_checks import SIDES
from rlhydra.config.parsing import to_plain
from rlhydra.config.schema import Config
from rlhydra.datasets.references import d4rl_references
from rlhydra.datasets.rewards import RAW, RewardMap, reward_map
from rlhydra.envs.goals import check_goals
from rlhydra.envs.probe import inspect_env, time_limit
from rlhydra.envs.sides import seen_spaces
from rlhydra.envs.spaces import Spaces
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.policies.folders import WEIGHTS_FILE, find_policy
from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.runs.data_changes import DataSeen, require_same_data
from rlhydra.runs.data_files import file_digest
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import DATASET, SOURCE_POLICY, Content
from rlhydra.system.opened_files import watching
from rlhydra.workers.opponents import (
    RANDOM,
    check_opponents,
    evaluations_opponent,
    opponents_digests,
)
from rlhydra.workers.vector_trials import try_batch

if TYPE_CHECKING:
    from rlhydra.datasets.selection import Selection


_AGAINST_RANDOM = (
    "Evaluation plays each seat in turn against random moves. For agents that are a team, set "
    "eval.opponent=self."
)


class Inputs(NamedTuple):
    spaces: Spaces
    dataset: "Selection | None"
    reference_returns: tuple[float, float] | None
    warnings: Sequence[str] = ()  # of what weakens the result
    notices: Sequence[str] = ()
    rewards: RewardMap = RAW
    dataset_bytes: int = 0
    dataset_sha256: str | None = None
    packages: Mapping[str, str] = {}  # beside this process's

    def memory_bytes(self, config: Config) -> int:
        """What the run's data will come to."""
        return self.dataset_bytes + math.prod(replay_size(config, self.spaces)) * config.collects


def read_inputs(config: Config) -> Inputs:
    _require_extras(config)
    _require_source(config)
    references = d4rl_references(config.env.id)
    spaces, warnings, notices, packages = (
        (None, [], [], {}) if config.env.absent else inspect_env(config)
    )
    dataset = None
    if config.has_dataset:
        from rlhydra.datasets.selection import select  # other runs need not wait for its libraries

        dataset = select(config, spaces, time_limit(config.env) if spaces else None)
        spaces, references = dataset.spaces, dataset.table.reference_returns or references
        warnings = [*warnings, *dataset.warnings]
    assert spaces is not None
    seen_spaces(config, spaces)
    check_opponents(config, spaces)
    if (
        spaces.agents
        and not config.eval.opponent
        and evaluations_opponent(config, spaces) == RANDOM
    ):
        notices = [*notices, _AGAINST_RANDOM]
    if config.collects:
        check_replay_fits(config, spaces)
        warnings = [*warnings, *check_goals(config, spaces)]
        if config.env.vector:
            warnings += try_batch(config, spaces)
    rewards = reward_map(config.train, dataset.table if dataset else None)
    size, digest = (dataset.table.size_in_bytes(), dataset.table.sha256()) if dataset else (0, None)
    return Inputs(spaces, dataset, references, warnings, notices, rewards, size, digest, packages)


def try_inputs(config: Config) -> Inputs | None:
    """Refuses a bad config before it has a directory.

    Any other error gives None: it recurs inside the run, which keeps its traceback.
    """
    try:
        return read_inputs(config)
    except ConfigError:
        raise
    except Exception:
        return None


class InputChecks:
    """Tries each environment and dataset once, however many runs share it."""

    def __init__(self) -> None:
        self._found: dict[str, Inputs | None] = {}
        self._seen: dict[str, DataSeen] = {}

    def check(self, config: Config) -> None:
        if config.run_dir and RunDirectory(config.run_dir).is_finished(config):
            return  # it trains no more, and may have begun under other rules
        _require_extras(config)
        _require_source(config)
        if (key := self._key(config)) not in self._found:
            with watching() as watch:
                inputs = try_inputs(config)
            seen = self._seen[key] = DataSeen(to_plain(config), began_ns=watch.began_ns)
            seen.look_at(watch.take())
            seen.look_at_named()
            self._found[key] = inputs and inputs._replace(dataset=None)  # or all stay in memory
        elif inputs := self._found[key]:
            seen_spaces(config, inputs.spaces)
            check_replay_fits(config, inputs.spaces)

    def memory_bytes(self, config: Config) -> int | None:
        """None unless a config with the same inputs has been checked."""
        inputs = self._found.get(self._key(config))
        return inputs.memory_bytes(config) if inputs else None

    def data(self, config: Config) -> dict[str, Content]:
        """As far as a check has found it."""
        seen = self._seen.get(key := self._key(config))
        return (seen.known if seen else {}) | found_data(config, self._found.get(key))

    def written(self, config: Config) -> Collection[bytes]:
        """The files that its environment wrote while it was tried."""
        seen = self._seen.get(self._key(config))
        return seen.written if seen else ()

    def _key(self, config: Config) -> str:
        observed = (config.network.side(side).observes for side in SIDES)
        parts = (config.env, config.dataset, config.agent.traits, config.buffer.target)
        return repr((*parts, config.allow, config.env_set, config.eval.opponent, *observed))


def found_data(config: Config, inputs: Inputs | None) -> dict[str, Content]:
    """What rlhydra itself reads: the dataset, opponents, and a policy that is yet to be taken."""
    found = {DATASET: Content(inputs.dataset_sha256)} if inputs and inputs.dataset_sha256 else {}
    if _awaits_source(config) and "init_unfinished" not in config.allow:  # which takes any moment's
        with suppress(RunDirectoryError, OSError):
            policies = RunDirectory(str(config.init.run)).policy
            file = find_policy(policies, str(config.init.policy)) / WEIGHTS_FILE
            if digest := file_digest(str(file), file.stat().st_size, file.stat().st_mtime_ns):
                found[SOURCE_POLICY] = Content(digest)
    return found | {key: Content(digest) for key, digest in opponents_digests(config).items()}


def check_accepts(directory: RunDirectory, config: Config) -> None:
    """As the directory's own check. A dataset may have moved, if its content is the same."""
    directory.check_accepts(config)
    has_begun = directory.exists() and not directory.manifest().failed_at_once
    if has_begun and directory.config().dataset != config.dataset:
        require_same_data(directory, config, found_data(config, read_inputs(config)))


def _awaits_source(config: Config) -> bool:
    """A run with a checkpoint of its own needs that of `init.run` no more."""
    if config.init.run is None:
        return False
    return not (config.run_dir and Checkpoints(RunDirectory(config.run_dir).checkpoints).folders())


def _require_source(config: Config) -> None:
    if config.init.run is None or not _awaits_source(config):
        return
    if not (source := RunDirectory(config.init.run)).exists():
        raise ConfigError(f"init.run: {source.path} is not a run")
    try:
        find_policy(source.policy, str(config.init.policy))
    except RunDirectoryError as error:
        raise ConfigError(f"init.policy: {error}") from None
    if config.init.replay and not Checkpoints(source.checkpoints).folders():
        raise ConfigError(f"init.replay: {source.path} has no checkpoint")
    if config.init.replay and source.manifest().cleaned:
        raise ConfigError(f"init.replay: rlhydra clean has removed the replay of {source.path}")


def _require_extras(config: Config) -> None:
    # Not among the config's checks: a stored run must open where W&B is missing.
    if config.logging.wandb.project and not any(importlib.metadata.distributions(name="wandb")):
        raise ConfigError("logging.wandb.project: needs the wandb extra, or `pip install wandb`")
