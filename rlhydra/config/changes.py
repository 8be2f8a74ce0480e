"""Which changes to its config a run may be resumed with."""

from rlhydra.config.parsing import flatten, to_plain
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError

_FREE_SECTIONS = ("run_dir", "logging", "checkpoint", "compute")
_BUDGET = "train.env_steps"


def check_resumable(stored: Config, requested: Config) -> None:
    before, after = flatten(to_plain(stored)), flatten(to_plain(requested))
    refused = [
        f"  {key}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}"
        for key in sorted(before.keys() | after.keys())
        # Compared as text, so that a NaN equals itself.
        if repr(before.get(key, ...)) != repr(after.get(key, ...))
        and key.split(".")[0] not in _FREE_SECTIONS
        and not (key == _BUDGET and after[key] > before[key])
    ]
    if refused:
        raise ConfigError(
            f"{requested.run_dir} holds a run with another config:\n"
            + "\n".join(refused)
            + f"\nOnly a larger {_BUDGET} and logging, checkpoint or compute settings may change. "
            "Restore these values, or choose a new run_dir."
        )
