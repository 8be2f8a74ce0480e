"""What rlhydra refuses because it can give a wrong number, unless `allow` names it."""

from collections.abc import Sequence
from typing import get_args

import msgspec

from rlhydra.config.schema import Config, Risk
from rlhydra.errors import ConfigError


def refuse_unless_allowed(config: Config, risk: Risk, problem: str, cure: str) -> str:
    """Both texts are whole sentences. Returns `problem`, for the run to keep as a warning."""
    if risk not in config.allow:
        names = ",".join([*config.allow, risk])
        raise ConfigError(f"{problem} {cure} Or set allow=[{names}] to go on all the same.")
    return problem


def allowing(config: Config, names: Sequence[str]) -> Config:
    for name in names:
        if name not in get_args(Risk):
            raise ConfigError(f"--allow {name}: expected one of {', '.join(get_args(Risk))}")
    return msgspec.structs.replace(config, allow=list(dict.fromkeys([*config.allow, *names])))
