"""Every random stream of a run, derived from (run seed, purpose, index)."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, *index: int) -> np.random.Generator:
    key = (zlib.crc32(purpose.encode()), *index)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def draw_seed(rng: np.random.Generator) -> int:
    """An integer seed that fits a signed 32-bit value, the narrowest that libraries take."""
    return int(rng.integers(2**31))


def draw_key(rng: np.random.Generator) -> np.ndarray:
    """A seed for one of TensorFlow's stateless random operations."""
    return rng.integers(2**31, size=2, dtype=np.int32)


# Training seeds are even and evaluation seeds odd, so the two never meet, even by chance.
def training_episode_seed(seed: int, env_index: int, episode: int) -> int:
    return draw_seed(stream(seed, "training episode", env_index, episode)) & ~1


def fresh_episode_seed(seed: int, episode: int) -> int:
    return draw_seed(stream(seed, "fresh episode", episode)) | 1


def evaluation_episode_seed(seed: int, episode: int) -> int:
    return draw_seed(stream(seed, "evaluation episode", episode)) | 1
