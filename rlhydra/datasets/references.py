"""D4RL's returns of a random and of an expert policy, which scores are normalised between."""

# They were set on older versions of these environments.
_D4RL = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
    "Ant": (-325.6, 3879.7),
}


def d4rl_references(env_id: str | None) -> tuple[float, float] | None:
    return _D4RL.get((env_id or "").partition("-v")[0])
