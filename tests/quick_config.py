"""Configs in a sixth of the time. As in a sweep, Hydra composes once for each choice of files."""

import copy
import functools

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from rlhydra.config import composition
from rlhydra.launchers.requested_config import config_of_one_run, requested_config

CHOOSE_FILES = ("agent", "env", "buffer", "compute", "network", "tuned", "experiment")
CHOOSE_FILES += ("intrinsic", "env.id", "env._target_")
parsed = functools.cache(OverridesParser.create().parse_override)


def quickly_composed(overrides, resuming=False):
    """What `compose_config` gives; or `requested_config`, which heeds a stored run."""
    whole_way = requested_config if resuming else composition.compose_config
    if any("hydra" in text.partition("=")[0] or "${hydra" in text for text in overrides):
        return whole_way(overrides)
    choices = tuple(text for text in overrides if composition.key_of(text) in CHOOSE_FILES)
    others = composition.allow_new_keys([text for text in overrides if text not in choices])
    try:
        composed = copy.deepcopy(_composed(choices))
        ConfigLoaderImpl._apply_overrides_to_config(list(map(parsed, others)), composed)
        return (config_of_one_run if resuming else composition.from_hydra)(composed, overrides)
    except composition.COMPOSITION_ERRORS:
        return whole_way(overrides)  # which explains it


@functools.cache
def _composed(choices):
    with composition.composing(choices) as whole:
        own = OmegaConf.masked_copy(whole, [key for key in whole if key != "hydra"])
    OmegaConf.set_struct(own, True)
    return own
