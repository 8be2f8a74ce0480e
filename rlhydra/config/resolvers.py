"""Arithmetic for YAML files, such as `${rlhydra.ratio:2,${env.action_repeat}}`."""

from omegaconf import OmegaConf


def register_resolvers() -> None:
    for name, function in {"product": _product, "ratio": _ratio, "discount": _discount}.items():
        OmegaConf.register_new_resolver(f"rlhydra.{name}", function, replace=True)


def _product(left: float, right: float) -> float:
    return _rounded(float(left) * float(right))


def _ratio(numerator: float, denominator: float) -> float:
    return _rounded(float(numerator) / float(denominator))


def _discount(time_limit: float, action_repeat: float) -> float:
    """XQC's rule: a horizon of a fifth of an episode's actions, within [0.95, 0.995]."""
    return _rounded(min(0.995, max(0.95, 1 - 5 * float(action_repeat) / float(time_limit))))


def _rounded(value: float) -> float:
    """So that a stored config reads 3e-05, and not 2.9999999999999997e-05."""
    return float(f"{value:.15g}")
