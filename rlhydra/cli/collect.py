"""rlhydra collect: a Minari dataset from a run's policy or replay buffer, or from a function."""

import statistics
from pathlib import Path
from typing import Any

from rlhydra.config.composition import compose_config
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.tools import collecting

_TAKES_ANY_ENV = ("agent=ppo", "tuned=none")


def collect(words: list[str], config_dir: Path | None, **options: Any) -> int:
    source: RunDirectory | Config
    if len(words) == 1 and ("=" not in words[0] or Path(words[0]).expanduser().is_dir()):
        source = RunDirectory(Path(words[0]).expanduser().resolve())
    elif options["function"] and words:
        source = compose_config([*_TAKES_ANY_ENV, *words], config_dir)
    else:
        raise ConfigError("collect: needs one run, or --function and overrides that choose an env")
    out, returns = collecting.collect(source, **options)
    mean = statistics.fmean(returns)
    say(f"{len(returns):,} episodes with a mean return of {mean:,.1f} are in {out}")
    return 0
