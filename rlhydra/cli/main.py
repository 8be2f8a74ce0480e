"""rlhydra COMMAND, or python -m rlhydra COMMAND."""

import argparse
import importlib
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlhydra.datasets.recipes import RECIPES
from rlhydra.launchers.terminal.exits import short_errors
from rlhydra.policies import EXPORT_FORMATS
from rlhydra.system.streams import guard_output

# A command is the function of its name in the module of its name, unless it is listed here.
_MODULES = dict.fromkeys(["status", "resume", "cancel"], "control")
_MODULES |= dict.fromkeys(["diff", "rerun", "clean"], "upkeep")
_POLICY = "latest (the default), best or a snapshot's number"


def _count(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not (number := float(text)).is_integer() or number < least:
            raise ValueError(text)
        return int(number)

    return count


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _reference(text: str) -> tuple[str, tuple[float, float]]:
    env, _, returns = text.rpartition("=")
    try:
        low, high = map(float, returns.split(","))
    except ValueError:
        low = high = math.nan
    if not (env and -math.inf < low < high < math.inf):
        raise argparse.ArgumentTypeError(f"{text} is not ENV=LOW,HIGH with LOW below HIGH")
    return env, (low, high)


class _Describing(argparse.Action):
    """Gives the imports so far a key."""

    def __call__(self, parser: Any, options: Any, value: Any, flag: Any = None) -> None:
        if not (lacking := [one for one in options.imported or () if self.const not in one]):
            parser.error(f"{flag} comes after the --import that it describes")
        for one in lacking:
            one[self.const] = value


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="rlhydra")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    commands.add_parser("train", help="the same as python -m rlhydra.train")

    def add(name: str, text: str, place: str | None = "DIR") -> Callable[..., object]:
        option = commands.add_parser(name, help=text, description=text).add_argument
        if place:
            kind = "a run or a sweep" if place == "DIR" else "a run"
            option("directory", metavar=place, type=_path, help=kind)
        return option

    option = add("check", "try a config in a few short runs, and its SLURM site", None)
    option("overrides", nargs="*", metavar="OVERRIDE", help="as for train")
    option("--config-dir", "-cd", metavar="DIR", type=_path, help="a folder of your own configs")

    option = add("status", "show each run's state, progress and return, and why it waits or died")
    option("--json", action="store_true", help="print a JSON list with an object for each run")
    option("--watch", action="store_true", help="keep it up to date until no run is under way")

    option = add("resume", "start the runs that are neither finished nor alive")
    option("--wait", action="store_true", help="follow SLURM jobs, and exit with their result")
    option("--allow", metavar="RISK", action="append", default=[], help="as allow=[RISK] in train")

    option = add("cancel", "make runs save and stop")
    option("--timeout", type=float, default=300, help="seconds to save in before a run is killed")

    option = add("diff", "show how two runs differ in config, code, data, packages and CPU", None)
    option("first", metavar="A", type=_path, help="a run")
    option("second", metavar="B", type=_path, help="another run")

    option = add("rerun", "repeat a run from its stored config and code, and compare", "RUN")
    option("--out", type=_path, required=True, help="a new or empty folder")
    option("--here", action="store_true", help="on this machine, also if it ran on SLURM")

    option = add("clean", "remove finished runs' replay, and keep their results and policies")
    option("--dry-run", action="store_true", help="only say what would be removed")
    option("--yes", "-y", action="store_true", help="do not ask")
    option("--force", action="store_true", help="also replay that a run may yet need")

    option = add("report", "compare runs in a page, figures and tables", None)
    option("directories", metavar="DIR", nargs="*", type=_path, help="runs, or folders of them")
    option("--figure", metavar="FILE", type=_path, help="a YAML file that states the figure")
    many: dict[str, object] = {"action": "append", "default": []}
    option("--metric", metavar="NAME", help="any logged number; default eval/return", **many)
    option("--lower-is-better", metavar="NAME", help="a metric such as a loss", **many)
    option("--score", metavar="KIND", help="final (the default), auc or steps_to:VALUE")
    option(
        "--import",
        dest="imported",
        metavar="PATH",
        type=lambda text: {"file": _path(text)},
        help="others' results: logs, or a CSV of method, task, seed, step, value",
        **many,
    )
    for key, flag, text in (
        ("method", "--import-as", "the name of"),
        ("task", "--import-task", "the task of"),
        ("metric", "--import-metric", "the metric in"),
    ):
        described = {"dest": "imported", "const": key, "action": _Describing, "metavar": "NAME"}
        option(flag, help=f"{text} the imports before it that have none yet", **described)
    option("--references", metavar="FILE", type=_path, help="a CSV of task, low, high")
    option(
        "--allow",
        choices=("changed_data", "changed_code"),
        help="pool seeds that read different data, or ran different code",
        **many,
    )
    option("--out", type=_path, help="the report's folder; default the first DIR/report")
    option(
        "--group-by",
        metavar="KEY",
        nargs="+",
        action="extend",
        help="the keys that make a group; default those that vary",
    )
    option(
        "--reference",
        metavar="ENV=LOW,HIGH",
        type=_reference,
        action="append",
        default=[],
        help="the returns that count as 0 and 1 in an environment",
    )

    option = add("diagnose", "say what looks wrong in runs, and what to try", None)
    option("directories", metavar="DIR", nargs="+", type=_path, help="runs, or folders of them")

    option = add("evaluate", "play runs' policies on fresh episodes", None)
    option(
        "words",
        nargs="+",
        metavar="RUN",
        help="a run, and overrides: env=NAME, env.KEY=VALUE or eval.opponent=RUN",
    )
    option(
        "--out",
        type=_path,
        help="a folder for the scores of several runs or folders of them, under env.KEY=A,B,C",
    )
    option("--policy", default="latest", help=_POLICY)
    option("--episodes", type=_count(1), help="default the run's eval.episodes")
    option("--seed", type=_count(0), default=0, help="names the set of episodes")
    option("--json", action="store_true", help="print one JSON object")
    option(
        "--video",
        metavar="FILE",
        nargs="?",
        const="video.mp4",
        type=_path,
        help="record the episodes as .mp4 or .gif; default video.mp4",
    )

    option = add("export", "write a run's policy as a model that stands alone", "RUN")
    option("--out", type=_path, required=True, help="a new or empty folder")
    option("--policy", default="latest", help=_POLICY)
    option("--format", choices=EXPORT_FORMATS, default="saved_model")

    option = add("collect", "write a Minari dataset from a policy or a replay buffer", None)
    option(
        "words",
        nargs="+",
        metavar="RUN",
        help="a run; or for --function, overrides such as env=NAME",
    )
    option(
        "--function", metavar="MODULE.NAME", help="a Python function to act in the policy's place"
    )
    option("--config-dir", "-cd", metavar="DIR", type=_path, help="a folder of your own configs")
    option("--out", type=Path, help="the dataset's folder; default RUN/datasets/RECIPE-v0")
    option("--policy", default="latest", help=_POLICY)
    option(
        "--recipe",
        default="pure",
        help=f"{', '.join(RECIPES)}, or uniform:0.5,eps=0.2:0.5 and the like",
    )
    option("--steps", type=_count(1), default=1_000_000, help="transitions; default 1e6")
    option("--episodes", type=_count(1), help="stop after this many, if that comes first")
    option("--seed", type=_count(0), default=0, help="of the episodes and of the noise")
    option("--replay", action="store_true", help="write the replay buffer instead of playing")
    return parser, commands.choices


def main() -> None:
    sys.path.insert(0, "")  # as under python -m: the user's modules in the working directory
    name = sys.argv[1] if sys.argv[1:] else ""
    if name == "train":
        from rlhydra import train

        del sys.argv[1]  # the rest is Hydra's to parse
        train.main()
        return
    guard_output()
    parser, commands = _parsers()
    if name not in commands:
        parser.parse_args()  # exits, with help or an error
    options = commands[name].parse_intermixed_args(sys.argv[2:])
    # Only now, so that no command waits for another's libraries.
    module = importlib.import_module(f"rlhydra.cli.{_MODULES.get(name, name)}")
    with short_errors():
        sys.exit(getattr(module, name)(**vars(options)))
