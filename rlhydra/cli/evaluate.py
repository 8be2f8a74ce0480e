"""rlhydra evaluate: a saved policy's scores on fresh episodes, and a video of them."""

import json as json_module
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rlhydra.errors import ConfigError
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import find_runs, is_run
from rlhydra.tools import evaluating
from rlhydra.tools.sweeping.command import evaluate_many
from rlhydra.tools.sweeping.planning import has_several_values, split_words


def evaluate(
    words: list[str], out: Path | None, json: bool, video: Path | None, **options: Any
) -> int:
    folders, overrides = split_words(words)
    if out:
        if json or video:
            raise ConfigError("--json and --video are for one run, and do not go with --out")
        return evaluate_many(folders, overrides, out, **options)
    run = RunDirectory(folders[0])
    if folders[1:] and not folders[1].is_dir():
        raise ConfigError(
            f"{folders[1].name} is neither a folder nor an override such as env.id=ID"
        )
    if (
        folders[1:]
        or has_several_values(overrides)
        or (not is_run(run.path) and find_runs(run.path))
    ):
        raise ConfigError("Several runs or values need a folder for their scores: add --out FOLDER")
    with redirect_stdout(sys.stderr):  # what an environment prints is no part of the result
        result = evaluating.evaluate(run, overrides, video=video, **options)
    say(json_module.dumps(result, indent=2) if json else _in_words(result))
    return 0


def _in_words(result: dict[str, Any]) -> str:
    episodes = result["episodes"]
    every = dict.fromkeys(name for episode in episodes for name in episode)
    names = [n for n in every if n != "seed" and not (n in result and "opponent" in result)]
    lines = [f"{'seed':>10}" + "".join(f"  {name:>14}" for name in names)]
    for episode in episodes:
        cells = (f"{episode[name]:.6g}" if name in episode else "" for name in names)
        lines.append(f"{episode['seed']:>10}" + "".join(f"  {cell:>14}" for cell in cells))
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
    seats = [name.removeprefix("win_rate") for name in result if name.startswith("win_rate")]
    for seat in seats:
        shares = (f"{result[f'{end}_rate{seat}']:.1%}" for end in ("win", "draw", "loss"))
        label = f"  as {seat[1:]}" if seat else f"Against {result['opponent']}"
        lines.append("{}: {} won, {} drawn, {} lost".format(label, *shares))
    return "\n".join(lines + ([f"The video is {result['video']}"] if result["video"] else []))
