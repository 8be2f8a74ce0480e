"""rlhydra check: tries a config for the faults that a long run would show too late."""

import itertools
from pathlib import Path

from rlhydra.config.composition import compose_config
from rlhydra.config.schema import Slurm
from rlhydra.launchers.terminal.console import say
from rlhydra.tools.checking.checks import run_checks
from rlhydra.tools.checking.site import check_site


def check(overrides: list[str], config_dir: Path | None) -> int:
    config = compose_config(overrides, config_dir)
    say(f"Checking {config.agent.name} on {config.env.name}")
    outcomes = []
    site = check_site(config.compute, say) if isinstance(config.compute, Slurm) else ()
    for finding in itertools.chain(site, run_checks(config)):
        say(str(finding))
        outcomes.append(finding.outcome)
    return int("failed" in outcomes)
