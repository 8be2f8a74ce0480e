"""An agent without TensorFlow, which the real loop, workers and launchers run in a second."""

import hashlib

import msgspec
import numpy as np

from rlhydra.config.schedules import scheduled_values
from rlhydra.engine.model import Model
from rlhydra.errors import DivergedError
from rlhydra.policies.folders import DESCRIPTION_FILE, FORMAT_VERSION, WEIGHTS_FILE
from rlhydra.seeding import stream
from rlhydra.system.arrays import from_bytes, to_bytes
from rlhydra.system.files import replacing_folder, write_json
from rlhydra.workers.actor import Actor
from rlhydra.workers.play import Decision


class NumpyAgent(Model, Actor):
    """A linear policy that moves towards the replayed actions with the higher rewards.

    It takes TD3's keys, for a Box of actions. Its weights depend on every step and every draw, and
    on `learning_rate`, `gamma`, `tau` and `exploration_noise`. A huge rate makes it diverge.
    """

    compiler, kernels, device = "graph", "NumPy", "CPU"

    def __init__(
        self,
        config,
        spaces,
        *,
        gamma: float,
        learning_rate: float,
        tau: float,
        exploration_noise: float,
        hidden: list[int],
        policy_delay: int,
        target_noise: float,
        target_noise_clip: float,
        gradient_clipping: float | None,
    ):
        self.agent, self._config, self._spaces = self, config, spaces
        inputs = sum(int(np.prod(leaf.shape)) for leaf in spaces.leaves)
        outputs = int(np.prod(spaces.action.spec.shape))
        self.kernel = stream(config.seed, "agent").normal(0, 0.1, (inputs, outputs))
        self._replay = np.zeros((0, inputs + outputs + 1))
        self.follow_schedules(0)

    @property
    def has_data(self):
        return len(self._replay) > 0

    def begin(self, writer):
        pass

    def follow_schedules(self, progress):
        self._keys = self._config.agent.arguments | scheduled_values(self._config, progress)
        self._noise = self._keys["exploration_noise"]

    def set_progress(self, progress, budget):
        pass

    def add(self, segments, episodes=()):
        rows = [np.c_[flat([*s.observation, s.action]), s.reward] for s in segments]
        self._replay = np.concatenate([self._replay, *rows])
        return {}

    def train(self, due, rng):
        keys, inputs, total = self._keys, len(self.kernel), 0.0
        for _ in range(due):
            batch = rng.choice(self._replay, self._config.agent.batch_size)
            observation, action, reward = batch[:, :inputs], batch[:, inputs:-1], batch[:, -1:]
            error = (observation @ self.kernel - action) * (reward > keys["gamma"] * reward.mean())
            gradient = observation.T @ error / len(batch) + keys["tau"] * self.kernel
            self.kernel = self.kernel - keys["learning_rate"] * gradient
            if not np.abs(self.kernel).max() < 1e30:
                raise DivergedError("loss/total turned NaN or infinite")
            total += float(np.square(error).mean())
        return due, {"loss/total": (total, due)} if due else {}

    def end_iteration(self, progress, budget):
        self.follow_schedules(progress)

    def weights(self):
        return [self.kernel.copy(), np.array([self._noise])]

    def weights_sha256(self):
        return hashlib.sha256(self.kernel.tobytes()).hexdigest()

    def save(self, folder):
        (folder / "agent.msgpack").write_bytes(to_bytes(self.kernel))
        (folder / "replay.bin").write_bytes(to_bytes(self._replay))

    def restore(self, folder):
        self.kernel = from_bytes((folder / "agent.msgpack").read_bytes(), np.ndarray)
        self._replay = from_bytes((folder / "replay.bin").read_bytes(), np.ndarray)

    def reopen(self, config, inputs):
        self._config = config

    def save_policy(self, path, facts, weights):
        spaces = msgspec.to_builtins(self._spaces)
        with replacing_folder(path) as folder:
            (folder / WEIGHTS_FILE).write_bytes(to_bytes(weights))
            write_json(
                folder / DESCRIPTION_FILE,
                {"format_version": FORMAT_VERSION, "spaces": spaces} | facts,
            )

    def load(self, weights):
        self.kernel, [self._noise] = weights

    def blank_state(self, batch_size, greedy):
        return []

    def act(self, envs, state, how):
        # Row by row, since a product's rounding may depend on the batch's size.
        action = (flat(envs.observation)[:, :, None] * self.kernel).sum(1)
        if not isinstance(how, str):
            action += how.normal(0, self._noise, action.shape)
        space = self._spaces.action
        action = space.clip(action.reshape(len(envs), *space.spec.shape).astype(np.float32))
        return Decision(action, space.to_env(action), [], {})


def flat(arrays):
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], 1).astype(float)
