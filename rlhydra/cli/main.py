"""rlhydra COMMAND, or python -m rlhydra COMMAND."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from rlhydra.cli import control
from rlhydra.cli.exits import short_errors


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rlhydra")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    commands.add_parser("train", help="the same as python -m rlhydra.train")

    def add(action: Callable[..., int], text: str) -> argparse.ArgumentParser:
        command = commands.add_parser(action.__name__, help=text, description=text)
        command.add_argument(
            "directory",
            metavar="DIR",
            type=lambda path: Path(path).resolve(),
            help="a run or a sweep",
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
