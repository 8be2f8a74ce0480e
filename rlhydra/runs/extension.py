"""Keeps a finished result while its run goes on to a larger budget, in case that fails.

Every step leaves a checkpoint with metrics that reach at least as far, so a kill costs nothing.
"""

import shutil
from pathlib import Path

from rlhydra.runs.checkpoints import Checkpoints
from rlhydra.system.files import link_or_copy, replacing_folder, write_bytes

_FINISHED = ".finished"
_ATTEMPT = ".extension-to-"


def begin_extension(run: Path, budget: int) -> None:
    """It goes on from where an earlier attempt at this budget failed."""
    _set_aside(run, run / _FINISHED, ["config.yaml", "run.json"])
    if (attempt := run / f"{_ATTEMPT}{budget}").exists():
        write_bytes(run / "metrics.jsonl", (attempt / "metrics.jsonl").read_bytes())
        _put_back_folders(attempt, run)
    _remove(run, f"{_ATTEMPT}*")


def undo_extension(run: Path, budget: int) -> bool:
    """Brings the finished result back, if this is an extension, and sets its progress aside."""
    if not ((finished := run / _FINISHED) / "metrics.jsonl").exists():
        return False
    _set_aside(run, run / f"{_ATTEMPT}{budget}", ["config.yaml"])
    _put_back_folders(finished, run)
    for name in ("metrics.jsonl", "config.yaml", "run.json"):
        (finished / name).replace(run / name)
    shutil.rmtree(finished)
    return True


def end_extension(run: Path) -> None:
    _remove(run, _FINISHED)
    _remove(run, f"{_ATTEMPT}*")  # of an undoing that met a full disk half way


def failed_extension(run: Path, progress: int) -> Path | None:
    """What `undo_extension` has set aside, if its budget is still ahead."""
    for folder in run.glob(f"{_ATTEMPT}*"):
        if (budget := folder.name.removeprefix(_ATTEMPT)).isdecimal() and int(budget) > progress:
            return folder
    return None


def leftovers(run: Path) -> list[Path]:
    """Of use only to a run that is to be extended."""
    return [*run.glob(_FINISHED), *run.glob(f"{_ATTEMPT}*")]


def _set_aside(run: Path, target: Path, files: list[str]) -> None:
    with replacing_folder(target) as folder:
        for checkpoint in Checkpoints(run / "checkpoints").folders()[-1:]:
            _link_tree(checkpoint, folder / "checkpoints" / checkpoint.name)
        _link_tree(run / "policy", folder / "policy")
        for name in ("metrics.jsonl", *files):
            shutil.copy(run / name, folder / name)


def _put_back_folders(source: Path, run: Path) -> None:
    with replacing_folder(run / "policy") as folder:
        _link_tree(source / "policy", folder)
    [kept] = Checkpoints(source / "checkpoints").folders()
    with replacing_folder(run / "checkpoints" / kept.name) as folder:
        _link_tree(kept, folder)
    Checkpoints(run / "checkpoints").drop_after(kept.name)


def _link_tree(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=link_or_copy, dirs_exist_ok=True)


def _remove(run: Path, pattern: str) -> None:
    for folder in run.glob(pattern):  # renamed first, so that half of one is never used
        shutil.rmtree(gone := run / ".removed.partial", ignore_errors=True)
        shutil.rmtree(folder.rename(gone))
