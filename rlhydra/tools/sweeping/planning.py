"""From a command's words to the runs that are played, the values, and the place to do it."""

import hashlib
import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from rlhydra.analysis.results import Result, read_results
from rlhydra.config.composition import composed_values
from rlhydra.config.parsing import convert
from rlhydra.config.schema import Compute
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.policies.folders import WEIGHTS_FILE, find_policy
from rlhydra.redaction import masked_override
from rlhydra.runs.code_changes import changes_since
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.evaluations import Choice, Entrant, Evaluation, Plan
from rlhydra.system.files import read_bytes

MOST_CELLS = 100_000
_OVERRIDE = re.compile(r"[+~]*[A-Za-z_][\w.]*=")


def split_words(words: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Folders, and overrides. A run's own name may look like one, as seed=0 does."""
    is_folder = [not _OVERRIDE.match(word) or Path(word).is_dir() for word in words]
    is_folder[0] = True
    pairs = list(zip(words, is_folder, strict=True))
    folders = [Path(word).expanduser().resolve() for word, folder in pairs if folder]
    return folders, [word for word, folder in pairs if not folder]


def placement(overrides: Sequence[str]) -> Compute:
    own = [word for word in overrides if _is_placement(word)]
    if own and "compute=slurm_distributed" in own:
        raise ConfigError("compute=slurm_distributed: an evaluation takes compute=slurm")
    return convert(composed_values(own)["compute"], Compute, "compute.")  # type: ignore[arg-type]


def has_several_values(overrides: Sequence[str]) -> bool:
    return any(_parsed(word).is_sweep_override() for word in overrides)


def make_plan(
    folders: Sequence[Path], overrides: Sequence[str], policy: str, episodes: int | None, seed: int
) -> Plan:
    choices = [_choices(word) for word in overrides if not _is_placement(word)]
    keys = [own[0].key for own in choices]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ConfigError(f"{twice[0]}: is given twice. Write its values as {twice[0]}=A,B")
    if earlier := [folder for folder in folders if Evaluation(folder).exists()]:
        raise ConfigError(f"{earlier[0]} holds an evaluation, and no runs. It belongs after --out")
    results = read_results(folders)
    if (count := len(results) * math.prod(map(len, choices))) > MOST_CELLS:
        raise ConfigError(f"That is {count:,} evaluations, and one command takes {MOST_CELLS:,}")
    runs = [_entrant(result, policy) for result in results]
    if not (played := [run for run in runs if run.policy_sha256]):
        raise RunDirectoryError(
            f"No run there can be played. The first is {runs[0].status}: {runs[0].detail}"
        )
    return Plan(
        policy=policy,
        episodes=episodes or max(run.settings["eval.episodes"] for run in played),
        seed=seed,
        working_directory=str(Path.cwd()),
        choices=choices,
        runs=runs,
    )


def policy_sha256(run: RunDirectory, policy: str) -> str:
    return hashlib.sha256(read_bytes(find_policy(run.policy, policy) / WEIGHTS_FILE)).hexdigest()


def _entrant(result: Result, policy: str) -> Entrant:
    entrant = Entrant(
        path=str(result.path),
        status=result.status,
        detail=result.detail,
        settings=result.settings,
        unit=result.unit,
        warnings=result.warnings,
        versions=[(*one, version) for one, version in result.versions.items()],
        paused_at=result.paused_at,
    )
    if result.status in ("finished", "unscored"):
        try:
            entrant.policy_sha256 = policy_sha256(run := RunDirectory(result.path), policy)
        except (RunDirectoryError, OSError) as error:
            entrant.status, entrant.detail = "unreadable", str(error)
        else:
            entrant.changes = changes_since(run).versions
    return entrant


def _is_placement(word: str) -> bool:
    return re.match(r"\+*compute[.=]", word) is not None


def _parsed(word: str) -> Override:
    return OverridesParser.create().parse_override(word)


def _choices(word: str) -> list[Choice]:
    override = _parsed(word)
    if (shown := masked_override(word)) != word:
        raise ConfigError(f"{shown}: would be stored with the scores. Leave it to the runs' config")
    key = override.key_or_group
    if key != "eval.opponent" and key.split(".")[0] != "env":
        raise ConfigError(
            f"{word}: only env=NAME, env.KEY=VALUE, eval.opponent and compute go here"
        )
    if not override.is_sweep_override():
        return [Choice(key, override.value(), word)]
    if not override.is_discrete_sweep():
        raise ConfigError(f"{word}: needs a list of values, or a range")
    texts = list(itertools.islice(override.sweep_string_iterator(), MOST_CELLS + 1))
    words = dict.fromkeys(f"{key}={text}" for text in texts)
    if len(words) > MOST_CELLS:
        raise ConfigError(f"{word}: has over {MOST_CELLS:,} values")
    return [Choice(key, _parsed(one).value(), one) for one in words]
