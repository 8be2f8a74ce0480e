"""Reads the logs of Stable-Baselines3, CleanRL, TensorBoard and Weights & Biases."""

import itertools
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rlhydra.analysis.tidy import MAX_BYTES, Record, Sheet
from rlhydra.errors import ConfigError
from rlhydra.runs.sweep import natural_order

Points = list[tuple[float, float]]  # (step, value), in the order in which they were logged
Wanted = Callable[[str], bool]  # by a curve's name

_SB3 = "Stable-Baselines3"
# Our names for what they log.
_NAMES = {
    "rollout/ep_rew_mean": "train/return",
    "rollout/ep_len_mean": "train/episode_length",
    "rollout/success_rate": "train/success",
    "eval/mean_reward": "eval/return",
    "eval/mean_ep_length": "eval/episode_length",
    "eval/success_rate": "eval/success",
    "charts/episodic_return": "train/return",
    "charts/episodic_length": "train/episode_length",
}
_OURS = (*dict.fromkeys(_NAMES.values()),)
_STEP_COLUMNS = ("time/total_timesteps", "global_step", "env_steps", "step", "_step")
_CLEANRL_RUN = re.compile(r"(?P<task>.+?)__(?P<method>.+)__\d+__\d+")
_EVENTS_BYTES = 2_000_000_000
_MOST_FILES = 100_000


@dataclass
class Log:
    """Of one seed."""

    name: str
    method: str  # as far as it tells
    task: str = ""
    curves: dict[str, Points] = field(default_factory=dict)  # by our names, where we have one
    notes: list[str] = field(default_factory=list)  # of what a reader must know

    def named(self, run: str) -> "Log":
        """CleanRL's name for a run has its task and its method."""
        if found := _CLEANRL_RUN.fullmatch(run):
            self.task, self.method = found["task"], f"CleanRL {found['method']}"
        return self


def is_known(curve: str) -> bool:
    """Whether its name says what it measures."""
    return curve in _OURS


def read_logs(path: Path, wanted: Wanted) -> list[Log]:
    """Curves that are not `wanted` are there by name, and may have no points."""
    if path.is_dir():
        found = list(
            itertools.islice((p for p in path.rglob("[!.]*") if _kind(p)), _MOST_FILES + 1)
        )
        if not 0 < len(found) <= _MOST_FILES:
            raise ConfigError(
                f"{path} must hold from 1 to {_MOST_FILES:,} logs: CSV files, evaluations.npz or "
                "TensorBoard's events"
            )
        return list(_in_folder(path, sorted(found, key=_order), wanted))
    if _kind(path) in ("events", "npz"):
        return [_READERS[str(_kind(path))]([path], wanted)]
    return from_sheet(Sheet(path), wanted)


def from_sheet(sheet: Sheet, wanted: Wanted) -> list[Log]:
    if {"r", "l"} <= {*sheet.columns}:
        return [_monitors([sheet])]
    if "wall time" in sheet.columns or {*sheet.columns} - {""} == {"step", "value"}:
        return [_tensorboards_download(sheet)]
    if step := next((name for name in _STEP_COLUMNS if name in sheet.columns), None):
        return _columns(sheet, step, wanted)
    raise ConfigError(
        f"{sheet.path}: its first row is {', '.join(sheet.header)[:200] or 'empty'}. It needs the "
        f"columns method, task, seed, step and value; or r, l and t; or one of "
        f"{', '.join(_STEP_COLUMNS)} beside its values"
    )


def _order(path: Path) -> list[Any]:
    return [natural_order(Path(part)) for part in path.parts[1:]]


def _kind(path: Path) -> str | None:
    """A key of `_READERS`, or csv for any other such file."""
    name = path.name.lower()
    if path.is_dir():
        return None
    if "tfevents" in name:
        return "events"
    if name.endswith(".npz"):
        return "npz"
    if name.endswith("monitor.csv"):
        return "monitor"
    return "progress" if name == "progress.csv" else "csv" if name.endswith(".csv") else None


def _in_folder(folder: Path, files: Sequence[Path], wanted: Wanted) -> Iterator[Log]:
    """It is one seed, unless it has some kind of log in several folders. Other CSVs are seeds."""
    places: dict[str, dict[Path, list[Path]]] = {kind: {} for kind in _READERS}
    for file in files:
        if (kind := _kind(file)) in places and (kind != "npz" or "evaluations" in file.name):
            places[kind].setdefault(file.parent, []).append(file)
    if not any(places.values()):
        for file in files:
            yield from from_sheet(Sheet(file), wanted) if _kind(file) == "csv" else ()
    elif all(len(own) <= 1 or folder in own for own in places.values()):
        chosen = {
            k: own.get(folder) or next(iter(own.values())) for k, own in places.items() if own
        }
        parts = [_READERS[kind](own, wanted) for kind, own in chosen.items()]
        whole = Log(str(folder), parts[0].method, next((p.task for p in parts if p.task), ""))
        for part in reversed(parts):
            whole.curves |= part.curves
            whole.notes += part.notes
        if inner := sorted({p for own in places.values() if folder in own for p in own} - {folder}):
            whole.notes.append(
                f"{folder} is one seed, so the logs in {inner[0].name} are not used."
            )
        yield whole
    else:
        inside = (file for file in files if file.parent != folder)
        by_folder: dict[str, list[Path]] = {}
        for file in inside:
            by_folder.setdefault(file.relative_to(folder).parts[0], []).append(file)
        for name, own in by_folder.items():
            yield from _in_folder(folder / name, own, wanted)


def _monitors(sheets: Sequence[Sheet]) -> Log:
    """As `load_results` and `ts2xy` have them: by time, at the sum of the lengths so far."""
    log, episodes = Log(str(sheets[0].path), _SB3), []
    for sheet in sheets:
        start = re.search(r't_start"*:\s*([\d.e+]+)', sheet.note)
        task = re.search(r'env_id"*:\s*"+([^"]+)"', sheet.note)
        log.task = task[1] if task and task[1] != "None" else log.task
        for record in sheet.records(("r", "l", "t")):
            ended = (float(start[1]) if start else 0) + record.number("t")
            episodes.append((ended, record.number("l"), record.number("r")))
    episodes.sort(key=lambda episode: episode[0])
    steps = list(itertools.accumulate(length for _, length, _ in episodes))
    for name, at in (("train/return", 2), ("train/episode_length", 1)):
        log.curves[name] = [(step, one[at]) for step, one in zip(steps, episodes, strict=True)]
    return log


def _evaluations(files: Sequence[Path], wanted: Wanted) -> Log:
    log = Log(str(file := files[0]), _SB3)
    if files[1:]:
        raise ConfigError(f"{file.parent} is one seed, but has {file.name} and {files[1].name}")
    columns = {"results": "return", "ep_lengths": "episode_length", "successes": "success"}
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(one.file_size for one in archive.filelist) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES / 1e6:g} MB")
        with np.load(file, allow_pickle=False) as arrays:
            if not {"timesteps", "results"} <= {*arrays}:
                raise ValueError(f"it needs timesteps and results, and has {', '.join(arrays)}")
            steps = arrays["timesteps"].astype(float).tolist()
            for key in columns.keys() & {*arrays}:
                means = arrays[key].astype(float).reshape(len(steps), -1).mean(1).tolist()
                log.curves[f"eval/{columns[key]}"] = list(zip(steps, means, strict=True))
    except (OSError, TypeError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ConfigError(
            f"Cannot read {file} as Stable-Baselines3's evaluations: {error}"
        ) from None
    return log


def _tensorboards_download(sheet: Sheet) -> Log:
    """Its file's name may have the run and the tag, with _ for each /."""
    stem = re.sub(r" ?\(\d+\)$", "", sheet.path.stem)
    tags = (tag for tag in (*_NAMES, *_OURS) if stem.endswith(tag.replace("/", "_")))
    name = next((_NAMES.get(tag, tag) for tag in tags), stem.partition("-tag-")[2] or "Value")
    log = Log(str(sheet.path), "TensorBoard").named(stem.removeprefix("run-").partition("-tag-")[0])
    records = sheet.records(("step", "value"))
    log.curves[name] = [(r.number("step"), r.number("value")) for r in records if _has(r, "value")]
    return log


def _columns(sheet: Sheet, step: str, wanted: Wanted) -> list[Log]:
    """One column for each metric; or, in a chart from W&B, one named RUN - METRIC for each run."""
    is_chart = any(" - " in name for name in sheet.header)
    logs: dict[str, Log] = {}
    reads: list[tuple[str, str, Points]] = []
    for name, column in zip(sheet.header, sheet.columns, strict=True):
        run, _, metric = name.rpartition(" - ")
        if not name or name.endswith(("__MIN", "__MAX")) or metric.lower() in _STEP_COLUMNS:
            continue
        if run or not is_chart:
            method = _SB3 if step == _STEP_COLUMNS[0] else "W&B"
            log = logs.setdefault(run, Log(f"{sheet.path} {run}".strip(), method).named(run))
            own = (f"{run} - {one}".lower() for one in _STEP_COLUMNS[:3])
            x = next((one for one in own if one in sheet.columns), step)
            if x in ("step", "_step") and not log.notes:
                log.notes.append(
                    f"The steps of {sheet.path.name} are its column {x}. In W&B that counts calls "
                    "of log, unless they were given a step. If so, download it against global_step."
                )
            reads.append((x, column, log.curves.setdefault(_NAMES.get(metric, metric), [])))
    sole = {
        id(points)
        for log in logs.values()
        if len(log.curves) == 1
        for points in log.curves.values()
    }
    chosen = {
        id(p) for log in logs.values() for name, p in log.curves.items() if wanted(name)
    } | sole
    reads = [read for read in reads if id(read[2]) in chosen]
    for record in sheet.records([step, *(column for _, column, _ in reads)]):
        for x, column, points in reads:
            if _has(record, column):
                points.append((record.number(x), record.number(column)))
    return list(logs.values())


def _has(record: Record, column: str) -> bool:
    return record.cells[column].lower() not in ("", "nan")


def _events(files: Sequence[Path], wanted: Wanted) -> Log:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import masked_crc32c
    from tensorboard.util.tensor_util import make_ndarray

    log = Log(str(files[0].parent), "TensorBoard").named(files[0].parent.name)
    for file in files:
        try:
            for data, checksum in _records(file):
                event = Event.FromString(data)
                for value in event.summary.value:
                    name, is_plain = (
                        _NAMES.get(value.tag, value.tag),
                        value.HasField("simple_value"),
                    )
                    # TensorFlow 2 says that a tensor is a scalar only the first time.
                    if is_plain or value.metadata.plugin_data.plugin_name == "scalars":
                        log.curves.setdefault(name, [])
                    if name in log.curves and wanted(name):
                        if masked_crc32c(data) != checksum:  # which is too slow for all the rest
                            raise ValueError("a record is damaged")
                        number = (
                            value.simple_value if is_plain else make_ndarray(value.tensor).item()
                        )
                        log.curves[name] += [(float(event.step), number)] * (not math.isnan(number))
                    if value.tag.startswith("rollout/") and log.method == "TensorBoard":
                        log.method = _SB3
        except (OSError, ValueError, DecodeError) as error:
            raise ConfigError(f"Cannot read {file} as TensorBoard's events: {error}") from None
    return log


def _records(file: Path) -> Iterator[tuple[bytes, int]]:
    """Each with its checksum. A run that was killed may have left half of the last."""
    from tensorboard.summary.writer.record_writer import masked_crc32c

    if (size := file.stat().st_size) > _EVENTS_BYTES:
        raise ValueError(f"it has over {_EVENTS_BYTES / 1e9:g} GB")
    sound: set[bytes] = set()  # few lengths recur, so few heads need a check
    with file.open("rb") as stream:
        while len(head := stream.read(12)) == 12:
            length, checksum = struct.unpack("<QI", head)
            if head not in sound and masked_crc32c(head[:8]) != checksum:
                raise ValueError(f"it is damaged at byte {stream.tell() - 12:,}")
            sound.add(head)
            if stream.tell() + length + 4 > size:
                return
            yield stream.read(length), int.from_bytes(stream.read(4), "little")


# Where several have a curve, the first one's is the most exact.
_READERS: dict[str, Callable[[Sequence[Path], Wanted], Log]] = {
    "npz": _evaluations,
    "monitor": lambda files, wanted: _monitors(list(map(Sheet, files))),
    "progress": lambda files, wanted: _only(from_sheet(Sheet(files[0]), wanted), files[0]),
    "events": _events,
}


def _only(logs: Sequence[Log], file: Path) -> Log:
    if len(logs) != 1:
        raise ConfigError(f"{file} must have the values of one run")
    return logs[0]
