"""Repeats a finished run from its stored config and code."""

import shutil
from pathlib import Path

import yaml

from rlhydra.config.schema import Local, Slurm
from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.dispatch import launch_prepared
from rlhydra.launchers.slurm.scheduler import check_requests
from rlhydra.launchers.terminal.console import say
from rlhydra.runs.data_changes import changed_files
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.manifest import Manifest
from rlhydra.runs.snapshot import Snapshot
from rlhydra.system.files import write_text
from rlhydra.system.listing import first_few
from rlhydra.system.outputs import no_more_readable_than, require_empty
from rlhydra.system.slurm import SlurmMissingError
from rlhydra.workers.opponents import changed_opponents


def rerun(source: RunDirectory, out: Path, here: bool) -> int:
    """Where `source` ran, unless it is to run `here`. Returns the exit code of a training."""
    if not source.exists():
        raise RunDirectoryError(f"{source.path} is not a run")
    if not (manifest := source.manifest()).finished:
        raise RunDirectoryError(
            f"{source.path} is {manifest.status}, so it has no result to repeat"
        )
    require_empty(out, "--out")
    snapshot = _code_of(source)
    if changed := [*sorted(changed_files(source)), *changed_opponents(source)]:
        names = first_few(changed)
        say(f"Changed since the run read it: {names}. The repeat reads it as it is now.")
    if isinstance(settings := source.compute(), Slurm) and not here:
        try:
            check_requests([settings])
        except SlurmMissingError as error:
            raise SlurmMissingError(f"{error} Add --here to repeat it on this machine.") from None
    run = RunDirectory(out)
    with no_more_readable_than([source.manifest_file], out), run.lock.held():
        _lay_out(run, source, snapshot, here)
    return launch_prepared(run)


def _code_of(source: RunDirectory) -> Snapshot | None:
    """That of its last steps."""
    history = source.manifest().inputs.code
    if snapshot := source.snapshot(history[-1].snapshot if history else None):
        snapshot.index  # noqa: B018 - raises if it cannot be read
    else:
        say(f"{source.path} has no stored code, so this uses the files as they are now")
    return snapshot


def _lay_out(run: RunDirectory, source: RunDirectory, code: Snapshot | None, here: bool) -> None:
    # As it was stored, since the stored rlhydra will read it.
    values = yaml.safe_load(source.config_file.read_bytes()) | {"run_dir": str(run.path)}
    if here and isinstance(source.compute(), Slurm):
        kept = {key: values["compute"][key] for key in Local.__struct_fields__}
        values["compute"] = {"placement": "local", **kept}
    if wandb := values["logging"].get("wandb"):
        wandb["project"] = None
    run.logs.mkdir()
    write_text(run.config_file, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))
    earlier = source.manifest()
    manifest = Manifest.new(earlier.budget, earlier.origin)
    for name in ("working_directory", "git_commit", "git_dirty", "memory_bytes"):
        setattr(manifest, name, getattr(earlier, name))
    if source.written_folder.exists():
        shutil.copytree(source.written_folder, run.written_folder)
    if code:
        manifest.format_version = earlier.format_version  # or the stored rlhydra would refuse it
        (run.path / "code").mkdir()
        manifest.snapshot = run.name_of(Snapshot(Path(shutil.copy(code.file, run.path / "code"))))
    manifest.write(run.manifest_file)
