"""What all sweepers share: their overrides, fast composition and the sweep directory."""

import copy
import sys
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, cast

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.hydra_config import HydraConfig
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from rlhydra.config.changes import is_free
from rlhydra.config.composition import (
    COMPOSITION_ERRORS,
    allow_new_keys,
    check_choices,
    explain,
    from_hydra,
    key_of,
)
from rlhydra.config.hydra_keys import refuse_keys_of_jobs, take_keys
from rlhydra.config.schema import Config
from rlhydra.config.tuning import TASK_KEYS
from rlhydra.errors import ConfigError, RunDirectoryError
from rlhydra.launchers.requested_config import runs_to_follow
from rlhydra.redaction import is_secret_key, masked_override, secrets_in
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.sweep import (
    describe_sweep,
    is_sweep,
    sweep_description,
)
from rlhydra.system.outputs import require_replaceable

_OUR_FILES = ("job.json", "search.json", "study.log", "population.json")
_TASK = ("env", *TASK_KEYS)  # on which the tuned values depend


class Planner:
    def __init__(
        self, context: HydraContext, task: Any, master: DictConfig, arguments: Sequence[str]
    ) -> None:
        self.context, self.task, self.master = context, task, master
        self.path = Path(master.hydra.sweep.dir).expanduser().absolute()
        self._parser = OverridesParser.create(config_loader=context.config_loader)
        parsed = self._parser.parse_overrides(allow_new_keys(arguments))
        self.overrides = list({key_of(o.get_key_element()): o for o in parsed}.values())
        launcher = master.hydra.runtime.choices["hydra/launcher"]
        self.foreign_launcher: str | None = None if launcher == "basic" else launcher
        self._redact: Any = OmegaConf.to_container(master.redact)
        self._refuse_what_would_do_nothing()
        self._groups = context.config_loader.get_group_options("", ObjectType.GROUP)
        self._stored = runs_to_follow(self.path, self._groups)
        self._parsed: dict[str, Override] = {}
        self._bases: dict[tuple[str, ...], tuple[DictConfig, DictConfig]] = {}

    def compose(self, overrides: Sequence[str]) -> Config:
        """Hydra composes once for each choice of groups and task, which is most of its time."""
        choices = tuple(t for t in overrides if self.chooses_group(t) or key_of(t) in _TASK)
        try:
            if choices not in self._bases:
                check_choices(self.context.config_loader, choices)
                whole = self.context.config_loader.load_sweep_config(self.master, list(choices))
                own = OmegaConf.masked_copy(whole, [str(key) for key in whole if key != "hydra"])
                OmegaConf.set_struct(own, True)
                take_keys(own, whole.hydra)
                self._bases[choices] = whole, own
            whole, own = self._bases[choices]
            HydraConfig.instance().cfg = cast(Any, whole)  # for ${hydra:...} in users' files
            composed = copy.deepcopy(own)
            values = [self.parse(text) for text in overrides if text not in choices]
            ConfigLoaderImpl._apply_overrides_to_config(values, composed)
            config = from_hydra(composed, overrides, self._stored)
        except COMPOSITION_ERRORS as error:
            raise explain(error) from None
        if config.run_dir is not None:
            raise ConfigError("run_dir: a sweep names its runs itself; set hydra.sweep.dir instead")
        return config

    def parse(self, text: str) -> Override:
        if text not in self._parsed:
            self._parsed[text] = self._parser.parse_override(text)
        return self._parsed[text]

    def chooses_group(self, text: str) -> bool:
        override = self.parse(text)
        return override.key_or_group in self._groups and not isinstance(override.value(), dict)

    def question(self, settings: Mapping[str, Any]) -> list[str]:
        """What a result depends on: the sweeper's `settings`, and the overrides that matter."""
        matter = (o for o in self.overrides if not is_free(o.key_or_group))
        texts = {self._masked(str(override.input_line)) for override in matter}
        return sorted(texts | {f"hydra.sweeper.{key}={value}" for key, value in settings.items()})

    def require_same(self, kind: str, earlier: Sequence[str], question: Sequence[str]) -> None:
        if changed := set(map(self._masked, earlier)) ^ set(question):
            raise ConfigError(
                f"{self.path} holds another {kind}; these differ: {' '.join(sorted(changed))}"
            )

    def config_folders(self) -> list[str]:
        """The user's own."""
        sources = self.context.config_loader.get_sources()
        return [source.path for source in sources if source.scheme() == "file"]

    def check_directory(self, kind: str) -> None:
        if RunDirectory(self.path).exists():
            raise RunDirectoryError(f"hydra.sweep.dir: {self.path} is a run, not a sweep")
        if (before := sweep_description(self.path).get("kind", kind)) != kind:
            raise RunDirectoryError(f"hydra.sweep.dir: {self.path} holds a {before}, not a {kind}")
        if not is_sweep(self.path):
            require_replaceable([self.path / name for name in _OUR_FILES], "hydra.sweep.dir")

    def describe(self, kind: str, configs: Sequence[Config] = ()) -> None:
        """Stores the command, which resuming a search repeats. Hold the launch lock.

        It also lists the runs that are known beforehand, so that a report can miss one.
        """
        earlier = sweep_description(self.path).get("runs", ())
        names = [*earlier, *(Path(config.run_dir or "").name for config in configs)]
        describe_sweep(
            self.path,
            kind=kind,
            # A grid's runs hold all that they need, so only the others must keep typed secrets.
            arguments=list(map(self._masked, sys.argv[1:])) if kind == "grid" else sys.argv[1:],
            working_directory=str(Path.cwd()),
            runs=list(dict.fromkeys(names)),
        )

    def _masked(self, text: str) -> str:
        return masked_override(text, self._redact)

    def _refuse_what_would_do_nothing(self) -> None:
        if not self.foreign_launcher:
            refuse_keys_of_jobs(self.master.hydra, self.context.callbacks.callbacks)
        for override in self.overrides:
            key = override.key_or_group
            if override.is_sweep_override() and is_secret_key(key, self._redact):
                values = (
                    list(islice(override.sweep_iterator(), 100))
                    if override.is_discrete_sweep()
                    else []
                )
                if secrets_in({key: values, "redact": self._redact}):
                    raise ConfigError(
                        f"{key}: is taken for a secret, which cannot tell runs apart. If it is "
                        f"none, set redact.never=[{key}]"
                    )
