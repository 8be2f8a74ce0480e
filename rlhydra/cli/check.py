"""rlhydra check: tries a config for the faults that a long run would show too late."""

from pathlib import Path

from rlhydra.config.composition import compose_config
from rlhydra.launchers.terminal.console import say
from rlhydra.tools.checking.checks import run_checks


def check(overrides: list[str], config_dir: Path | None) -> int:
    config = compose_config(overrides, config_dir)
    say(f"Checking {config.agent.name} on {config.env.name}")
    outcomes = []
    for finding in run_checks(config):
        say(str(finding))
        outcomes.append(finding.outcome)
    return int("failed" in outcomes)
