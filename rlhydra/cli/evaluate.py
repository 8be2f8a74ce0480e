"""rlhydra evaluate: a saved policy's scores on fresh episodes, and a video of them."""

import json as json_module
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.tools import evaluating


def evaluate(directory: Path, json: bool, **options: Any) -> int:
    with redirect_stdout(sys.stderr):  # what an environment prints is no part of the result
        result = evaluating.evaluate(RunDirectory(directory), **options)
    say(json_module.dumps(result, indent=2) if json else _in_words(result))
    return 0


def _in_words(result: dict[str, Any]) -> str:
    episodes = result["episodes"]
    names = [name for name in episodes[0] if name != "seed"]
    lines = [f"{'seed':>10}" + "".join(f"  {name:>14}" for name in names)]
    for episode in episodes:
        lines.append(f"{episode['seed']:>10}" + "".join(f"  {episode[n]:>14.6g}" for n in names))
    interval = "one episode gives no interval"
    if result["ci_low"] is not None:
        interval = (
            f"95% interval over episodes: {result['ci_low']:,.6g} to {result['ci_high']:,.6g}"
        )
    lines.append(
        f"Policy {result['policy']} ({result['env_steps']:,} steps, {result['updates']:,} updates) "
        f"on {result['env']}"
    )
    lines.append(f"Mean return {result['mean']:,.6g} ({interval})")
    return "\n".join(lines + ([f"The video is {result['video']}"] if result["video"] else []))
