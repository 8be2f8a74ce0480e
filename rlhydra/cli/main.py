"""rlhydra COMMAND, or python -m rlhydra COMMAND."""

import argparse
import sys

from rlhydra import train


def main() -> None:
    sys.path.insert(0, "")  # as under python -m: the user's modules in the working directory
    if sys.argv[1:2] == ["train"]:
        del sys.argv[1]  # the rest is Hydra's to parse
        train.main()
        return
    parser = argparse.ArgumentParser(prog="rlhydra")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    commands.add_parser("train", help="the same as python -m rlhydra.train")
    parser.parse_args()
