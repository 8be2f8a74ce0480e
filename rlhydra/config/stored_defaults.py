"""A command that goes on with stored runs keeps the defaults that they began with.

So our files may change freely. What the user says, or once said, is never replaced.
"""

import functools
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from rlhydra.config.changes import BUDGETS, is_free
from rlhydra.config.schema import Origin
from rlhydra.config.tuning import TASK_KEYS, is_ours
from rlhydra.errors import ConfigError
from rlhydra.redaction import masked_override
from rlhydra.system.mappings import flatten

Values = dict[str, Any]
Resolver = Callable[[Values], Values]
_KIND = (*TASK_KEYS, "agent._target_", "agent.name", "buffer.traits.regime")
# Groups in which our files choose unless the user does, and the key that shows the choice.
_CHOSEN_FOR_USERS = {"buffer": "buffer._target_", "network": "network.kind"}
_FREE_BUT_KEPT = ("agent.traits", "buffer.traits", "compute.workers", "redact")
_RECORDS = ("logging", "checkpoint")
_ABSENT: Any = object()


class StoredRun(NamedTuple):
    values: Values
    origin: Origin


def origin_of(listed: Any, repository: Any) -> Values:
    """The fields of an `Origin`, as far as Hydra's list of files tells them."""
    files: list[str] = []
    keys: list[str] = []
    ours = []
    for file in listed.defaults:
        if (path := file.config_path).startswith("hydra/"):
            continue
        values = OmegaConf.to_container(repository.load_config(path).config)
        if not is_ours(repository, path):
            keys += (key.lstrip(".") for key in flatten({file.package: values}))
        elif not path.startswith(("compute/", "intrinsic/none")):
            ours.append(values)
        files += [] if path.startswith(("compute/", "tuned/", "intrinsic/none")) else [path]
    for group in _CHOSEN_FOR_USERS.keys() & listed.overrides.override_metadata.keys():
        chooser = listed.overrides.override_metadata[group].containing_config_path
        if chooser and not is_ours(repository, chooser):
            keys.append(f"{group}={listed.overrides.known_choices[group]}")
    if "tuned" in {*listed.overrides.override_choices, *listed.overrides.deletions}:
        files.append(f"tuned/{listed.overrides.known_choices.get('tuned')}")
    digest = hashlib.sha256(repr(ours).encode()).hexdigest()[:12]
    return {"files": files, "keys": keys, "defaults": digest}


def with_typed_keys(origin: Origin, overrides: Sequence[str], written: Values) -> Origin:
    """Without those that each command decides anew. A group's choice is listed whole."""
    keys = list(origin.keys)
    for key, _, value in (text.lstrip("+~").partition("=") for text in overrides):
        is_group = "." not in key and value[:1] != "{" and _are_mappings(written.get(key, {}))
        keys += [f"{key}={value}" if is_group else key] * (key != "compute")
    names = {key.replace("hydra.job.env_set", "env_set") for key in keys}
    said = (key for key in names if not (key.startswith(("hydra.", "hydra/")) or _is_anew(key)))
    return replace(origin, keys=sorted(said))


def kind_of(values: Mapping[str, Any], but: Collection[str] = ()) -> tuple[Any, ...]:
    """`but` are groups whose choice does not count."""
    chosen = [key for group, key in _CHOSEN_FOR_USERS.items() if group not in but]
    return tuple(map(flatten(values).get, (*_KIND, *chosen)))


def continued(
    written: Values,
    origin: Origin,
    stored: Sequence[StoredRun],
    typed: Collection[str],
    resolve: Resolver,
    resuming: bool,
) -> tuple[Values, Origin, Values]:
    """The values and origin of a `written` config, and those of the stored run that it follows."""
    open_keys = (*BUDGETS, "train.eager_from")
    if resuming and all(key in open_keys or is_free(key) for key in origin.keys):  # it names no run
        old, origin_then = stored[0]
        records = {key: _unless(typed, key, written[key], old[key]) for key in _RECORDS}
        values = _with_stored_defaults(written | records, old, origin.keys, resolve)[0]
        _require_same_ends(old, values)
        return values, origin_then, old
    values = resolve(written)
    alike = [run for run in stored if _is_alike(run, values, origin)]
    model = min(alike, key=lambda run: len({*run.origin.keys} ^ {*origin.keys}), default=None)
    if model is None or model.origin.defaults == origin.defaults:
        return values, origin, model.values if model else {}
    said = sorted({*origin.keys, *model.origin.keys})
    values, kept = _with_stored_defaults(written, model.values, said, resolve)
    if shown := [text for text in kept if ".traits." not in text]:
        _announce(*shown)
    return values, Origin(origin.files, said, model.origin.defaults), model.values


def _unless(typed: Collection[str], key: str, new: Any, old: Any) -> Any:
    """The old values under `key`, except where new ones are `typed`."""
    if key in typed or old is _ABSENT:
        return new
    inner = functools.partial(_unless, typed)
    return _by_name(inner, key, new, old) if _are_mappings(new, old) else old


def _is_alike(run: StoredRun, values: Values, now: Origin) -> bool:
    """Whether the user chose the same files. What ours chose in turn is only a default."""
    then = run.origin
    said = {key.partition("=")[0] for key in (*then.keys, *now.keys)}
    ours = [group for group, key in _CHOSEN_FOR_USERS.items() if not said & {group, key}]

    def chosen(files: Sequence[str] | None) -> list[str]:
        return [path for path in files or () if path.partition("/")[0] not in ours]

    if kind_of(run.values, but=ours) != kind_of(values, but=ours):
        return False
    if then.files is not None:
        return chosen(then.files) == chosen(now.files)
    old, new = ({key.partition("=")[::2] for key in one.keys if "=" in key} for one in (then, now))
    return not then.keys or (new <= old and dict(new).keys() == dict(old).keys())


def _with_stored_defaults(
    written: Values, stored: Values, said: Collection[str], resolve: Resolver
) -> tuple[Values, list[str]]:
    """Resolves a `written` config, and gives it each `stored` value that it would not have had.

    A value may follow from one that is `said`, as a schedule's end does from the budget. So what
    counts is whether the run's own command would still come to the stored value.
    """

    def is_said(key: str) -> bool:
        return key in said or _is_anew(key)

    def has_said_part(key: str) -> bool:
        return not key or any(other.startswith(f"{key}.") for other in said)

    def as_commanded_then(key: str, text: Any, old: Any) -> Any:
        if key in said and not (isinstance(text, str) and "${" in text):
            return False if old is _ABSENT and isinstance(text, bool) else old
        if has_said_part(key) and _are_mappings(text, old):
            return _by_name(as_commanded_then, key, text, old)
        return old if has_said_part(key) else text

    def choose(key: str, new: Any, again: Any, old: Any) -> Any:
        if again == old or is_said(key):
            return new
        if _are_mappings(new, again, old):
            return _by_name(choose, key, new, again, old)
        if has_said_part(key):
            return new
        if old is not _ABSENT or new:  # a stored config leaves out what is switched off
            kept.append(f"~{key}" if old is _ABSENT else f"{key}={old}")
        return old

    kept: list[str] = []
    stored = stored | {"env": _with_arguments_beside(stored["env"], written["env"])}
    again = resolve(as_commanded_then("", written, stored))
    return choose("", resolve(written), again, stored), kept


def _require_same_ends(old: Values, new: Values) -> None:
    """Only the run's own files tell whether a schedule's end is to move with the budget."""
    for name, schedule in old["train"]["schedules"].items():
        for unit in ("env_steps", "updates"):
            if schedule["at"][-1] == old["train"][unit] != new["train"][unit]:
                raise ConfigError(
                    f"train.{unit}: train.schedules.{name} ends at the run's budget, so repeat "
                    "its whole command with the new one"
                )


def _is_anew(key: str) -> bool:
    """Whether all that is under this key is free to change, and is taken from the command."""
    overlaps = (f"{key}.".startswith(f"{k}.") or k.startswith(f"{key}.") for k in _FREE_BUT_KEPT)
    return key == "train.compiler" or (is_free(key) and not any(overlaps))


@functools.cache  # once for all of a sweep's runs
def _announce(*overrides: str) -> None:
    print("Kept as stored, where a new run would differ:", *map(masked_override, overrides))


def _with_arguments_beside(env: Values, written: Values) -> Values:
    """A stored config has the keys that stood beside a `_target_` among the kwargs."""
    kwargs = dict(env["kwargs"])
    beside = {name: kwargs.pop(name) for name in (written.keys() - env.keys()) & kwargs.keys()}
    return env | beside | {"kwargs": kwargs}


def _are_mappings(*values: Any) -> bool:
    return all(isinstance(value, dict) for value in values)


def _by_name(function: Callable[..., Any], key: str, *mappings: Values) -> Values:
    names = dict.fromkeys(name for mapping in mappings for name in mapping)
    found = {
        name: function(f"{key}.{name}".lstrip("."), *(m.get(name, _ABSENT) for m in mappings))
        for name in names
    }
    return {name: value for name, value in found.items() if value is not _ABSENT}
