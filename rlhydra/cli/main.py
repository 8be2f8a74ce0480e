"""rlhydra COMMAND, or python -m rlhydra COMMAND."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlhydra.cli import control
from rlhydra.cli.exits import short_errors
from rlhydra.datasets.recipes import RECIPES


def collect(**options: Any) -> int:
    from rlhydra.cli.collect import collect  # the other commands need not wait for Minari

    return collect(**options)


def _count(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (number := float(text)).is_integer() or number < least:
            raise ValueError(text)
        return int(number)

    return count


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rlhydra")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    commands.add_parser("train", help="the same as python -m rlhydra.train")

    def add(action: Callable[..., int], text: str, place: str = "DIR") -> argparse.ArgumentParser:
        command = commands.add_parser(action.__name__, help=text, description=text)
        command.add_argument(
            "directory",
            metavar=place,
            type=lambda path: Path(path).resolve(),
            help="a run or a sweep" if place == "DIR" else "a run",
        )
        command.set_defaults(action=action)
        return command

    add(control.status, "show each run's state, progress and latest return").add_argument(
        "--json", action="store_true", help="print a JSON list with an object for each run"
    )
    add(control.resume, "start the runs that are neither finished nor alive").add_argument(
        "--wait", action="store_true", help="follow SLURM jobs, and exit with their result"
    )
    add(control.cancel, "make runs save and stop").add_argument(
        "--timeout", type=float, default=300, help="seconds to save in before a run is killed"
    )
    collecting = add(collect, "write a Minari dataset from a run's policy or replay buffer", "RUN")
    option = collecting.add_argument
    option("--out", type=Path, help="the dataset's folder; default RUN/datasets/RECIPE-v0")
    option("--policy", default="latest", help="latest, best or a snapshot's number")
    option(
        "--recipe",
        default="pure",
        help=f"{', '.join(RECIPES)}, or uniform:0.5,eps=0.2:0.5 and the like",
    )
    option("--steps", type=_count(1), default=1_000_000, help="transitions; default 1e6")
    option("--seed", type=_count(0), default=0, help="of the episodes and of the noise")
    option("--replay", action="store_true", help="write the replay buffer instead of playing")
    return parser


def main() -> None:
    sys.path.insert(0, "")  # as under python -m: the user's modules in the working directory
    if sys.argv[1:2] == ["train"]:
        from rlhydra import train

        del sys.argv[1]  # the rest is Hydra's to parse
        train.main()
        return
    options = vars(_parser().parse_args())
    with short_errors():
        sys.exit(options.pop("action")(**options))
