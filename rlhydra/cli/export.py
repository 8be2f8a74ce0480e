"""rlhydra export: a run's policy as a model that stands alone."""

import tempfile
from pathlib import Path

from rlhydra.backend.startup import start_tensorflow
from rlhydra.errors import ConfigError
from rlhydra.launchers.terminal.console import say, stderr_to
from rlhydra.policies.folders import copy_of_policy
from rlhydra.runs.directory import RunDirectory
from rlhydra.system.files import is_taken


def export(directory: Path, out: Path, policy: str, format: str) -> int:
    run = RunDirectory(directory)
    run.reach_users_modules()
    config = run.config()
    if format == "tflite" and config.agent.recurrent:
        raise ConfigError(
            "--format tflite: holds only feed-forward policies, and this has a memory"
        )
    if is_taken(out):
        raise ConfigError(f"--out: {out} is taken")
    with copy_of_policy(run.policy, policy) as saved:
        start_tensorflow(threads=1)
        from rlhydra.tools.export_check import export_policy

        try:
            with tempfile.NamedTemporaryFile() as chatter, stderr_to(Path(chatter.name)):
                check = export_policy(config, saved, out, format)
        except OSError as error:
            raise ConfigError(f"--out: {error}") from None
    if "why_random" in check:
        say(f"The check could not use the environment: {check['why_random']}")
    say(
        f"On {check['steps']} {check['observations']} observations, the export is within "
        f"{check['largest_gap']:.1g} of the live policy\nThe export is {out}"
    )
    return 0
