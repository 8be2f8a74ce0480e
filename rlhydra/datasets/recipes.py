"""Mixtures of behaviour that a dataset is collected with."""

import re
from fractions import Fraction
from typing import NamedTuple

from rlhydra.errors import ConfigError

RECIPES = {"pure": "policy:1"} | {
    f"{noise}{tenths}": f"uniform:0.2,policy:0.4,{noise}=0.{tenths}:0.4"
    for noise in ("eps", "gaussian")
    for tenths in (1, 3)
}
_NUMBER = r"(\d+\.?\d*|\.\d+)"


class MixturePart(NamedTuple):
    steps: int
    greedy: bool = False  # instead of sampling the policy
    epsilon: float = 0.0  # chance of a uniform action
    noise: float = 0.0  # deviation of Gaussian noise


def mixture_parts(mixture: str, steps: int) -> list[MixturePart]:
    """Counts are floored, and the last component takes the remainder."""
    parts, total = [], Fraction()
    for text in RECIPES.get(mixture, mixture).split(","):
        found = re.fullmatch(
            rf"(?:(uniform|policy|greedy)|eps={_NUMBER}|gaussian={_NUMBER}):{_NUMBER}", text.strip()
        )
        if not found or float(found[2] or 0) > 1:
            raise ConfigError(
                f"--recipe: {text!r} is neither one of {', '.join(RECIPES)} nor KIND:SHARE, "
                "with a KIND of uniform, policy, greedy, eps=CHANCE or gaussian=DEVIATION"
            )
        kind, epsilon, noise, share = found.groups()
        total += Fraction(share)
        chance = 1.0 if kind == "uniform" else float(epsilon or 0)
        parts.append(
            MixturePart(int(Fraction(share) * steps), kind == "greedy", chance, float(noise or 0))
        )
    if total != 1:
        raise ConfigError(f"--recipe: the shares add up to {float(total):g}, not to 1")
    *others, last = parts
    return [*others, last._replace(steps=steps - sum(part.steps for part in others))]
