"""Which changes to its config a run may be resumed with."""

from rlhydra.config.parsing import to_plain
from rlhydra.config.schedules import ending_at_the_budget
from rlhydra.config.schema import Config
from rlhydra.errors import ConfigError
from rlhydra.redaction import masked
from rlhydra.system.mappings import flatten

_FREE_SECTIONS = ("run_dir", "allow", "redact", "logging", "checkpoint", "compute")
# Where the data is and how it is read. What comes of that is compared instead.
_PLACES_OF_DATA = (
    "dataset.path",
    "dataset.id",
    "dataset.max_episode_steps",
    "dataset.timeouts_in_terminals",
)
BUDGETS = ("train.env_steps", "train.updates")


def is_free(key: str) -> bool:
    """Whether it is no part of a run's identity. Traits only tell validation what to allow."""
    return key.split(".")[0] in _FREE_SECTIONS or key.startswith(
        ("agent.traits.", "buffer.traits.", "train.stop_at", "env_set.CUDA_VISIBLE_DEVICES")
    )


def identity(config: Config) -> str:
    """Equal for two configs if they describe the same run, up to its budget and compiler."""
    values, open_keys = flatten(masked(to_plain(config))), (*BUDGETS, "train.compiler")
    return repr(
        [(key, values[key]) for key in sorted(values) if not is_free(key) and key not in open_keys]
    )


def _follows_more_workers(stored: Config, requested: Config) -> bool:
    """Each worker needs an environment, so their number rises with that of the workers."""
    return stored.train.num_envs < requested.train.num_envs == requested.compute.workers


def _moved_with_the_budget(stored: Config, requested: Config) -> list[str]:
    """The keys of schedules that end at the budget in both, and agree on their other steps."""
    return [
        f"train.schedules.{name}.at"
        for name in {*ending_at_the_budget(stored)} & {*ending_at_the_budget(requested)}
        if stored.train.schedules[name].at[:-1] == requested.train.schedules[name].at[:-1]
    ]


def check_resumable(stored: Config, requested: Config) -> None:
    both = [to_plain(stored), to_plain(requested)]
    before, after = (flatten(masked(one | {"redact": both[1]["redact"]})) for one in both)
    budget = f"train.{requested.unit}"
    refused = [
        f"  {key}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}"
        for key in sorted(before.keys() | after.keys())
        # Compared as text, so that a NaN equals itself.
        if repr(before.get(key, ...)) != repr(after.get(key, ...))
        and not is_free(key)
        and key not in _PLACES_OF_DATA
        and key not in _moved_with_the_budget(stored, requested)
        and not (key == "train.num_envs" and _follows_more_workers(stored, requested))
        and not (key == "train.compiler" and requested.train.compiler == "auto")
        and not (key == budget and stored.unit == requested.unit and after[key] > before[key])
    ]
    if refused:
        raise ConfigError(
            f"{requested.run_dir} holds a run with another config:\n"
            + "\n".join(refused)
            + f"\nOnly a larger {budget}, allow, and logging, checkpoint or compute settings may "
            "change. Restore these values, or choose a new run_dir. A command that sets nothing "
            "else takes the rest from the run."
        )
