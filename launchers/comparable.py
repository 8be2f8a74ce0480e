"""Whether a sweep's new runs would have the code and the data of those that it has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rlhydra.config.risks import refuse_unless_allowed
from rlhydra.config.schema import Config, Risk
from rlhydra.errors import RunDirectoryError
from rlhydra.launchers.preflight import Preflight
from rlhydra.launchers.terminal.console import say_once
from rlhydra.runs.code_changes import CodeChanges
from rlhydra.runs.data_changes import changed_files
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.input_record import DATASET, Code
from rlhydra.runs.sources import OWN
from rlhydra.runs.sweep import runs_in
from rlhydra.system.listing import first_few


class Comparability:
    """A grid is only told, since reports keep such runs apart. A sweep that `ranks` is refused."""

    def __init__(self, scope: Path, preflight: Preflight) -> None:
        self._scope, self._preflight = scope, preflight
        self._has_compared_code = False  # which a command reads only once

    def check(self, configs: Sequence[Config], ranks: bool) -> None:
        """Before these runs are prepared."""
        if not configs:
            return
        changes: dict[Risk, set[str]] = {"changed_code": set(), "changed_data": set()}
        sources = {id(one): one for one in map(self._preflight.sources, configs) if one}
        sources = {} if self._has_compared_code else sources
        now = [Code(0, one.digests, one.syntax()) for one in sources.values()] if ranks else []
        files, starting = CodeChanges(), {config.run_dir for config in configs}
        for run in runs_in(self._scope):
            with suppress(RunDirectoryError):
                for one in sources.values():
                    files.add(run, one)
                if (manifest := run.manifest()).progress:
                    for then in manifest.inputs.code[-1:]:
                        changes["changed_code"].update(*map(then.changed_in, now))
                    if str(run.path) not in starting:  # which looks for itself
                        changes["changed_data"].update(self._changed_data(run, configs))
        changes["changed_code"].discard(OWN)
        for risk, names in changes.items():
            if names and (ranks or risk == "changed_data"):
                say_once(self._verdict(configs[0], risk, sorted(names), ranks))
        if files:
            say_once(files.notice(self._scope))
        self._has_compared_code |= bool(sources)

    def _changed_data(self, run: RunDirectory, configs: Sequence[Config]) -> Iterator[str]:
        yield from changed_files(run)
        if then := run.manifest().inputs.data.get(DATASET):
            dataset = run.config().dataset
            for config in (config for config in configs if config.dataset == dataset):
                if self._preflight.inputs.data(config).get(DATASET, then).digest != then.digest:
                    yield f"Dataset {dataset.path or dataset.id}"

    def _verdict(self, config: Config, risk: Risk, names: Sequence[str], ranks: bool) -> str:
        problem = f"{first_few(names)}: has changed since the earlier runs in {self._scope}"
        if not ranks:
            return f"{problem}. A report will keep the new ones apart."
        problem += ", so their scores cannot be compared with new ones."
        cure = "Restore it and resume, or choose a new hydra.sweep.dir."
        return refuse_unless_allowed(config, risk, problem, cure)
