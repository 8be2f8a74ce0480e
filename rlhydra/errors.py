"""Errors whose message is all that a user needs, so they are shown without a traceback."""

from rlhydra.redaction import masked_text


class RlhydraError(Exception):
    exit_code = 1

    def __str__(self) -> str:
        return masked_text(super().__str__())


class ConfigError(RlhydraError):
    """The request cannot be run as it stands. The message names the key."""

    exit_code = 2


class ChangedDataError(ConfigError):
    """Data is not what the run began with. Nothing has been learned from it."""


class RunDirectoryError(RlhydraError):
    """A run directory is taken, damaged or not what it was said to be."""


class DamagedRunError(RunDirectoryError):
    """A run lacks what it needs to go on. The other runs of its sweep are not affected."""


class SlurmError(RlhydraError):
    """SLURM is missing, silent, or refused a request."""


class EnvError(RlhydraError):
    """An environment returned something that cannot be learned from."""


class EnvLostError(EnvError):
    """The process that held an environment has died. Another may do better."""


class WorkerError(RlhydraError):
    """A worker raised, hung or kept dying. The learner's state is still sound."""


class NotFiniteError(RlhydraError):
    """A number has turned NaN or infinite."""

    update: int | None = None  # the run's update in which, or before which, it did


class DivergedError(NotFiniteError):
    """The learner's numbers are no longer finite, so its state must not be saved."""


class NotFiniteStepError(NotFiniteError, EnvError):
    """An environment returned such a number."""

    def __init__(self, message: str, row: int = 0) -> None:
        super().__init__(message)
        self.row = row  # of its batch


class NotFiniteInWorkerError(NotFiniteError, WorkerError):
    """A worker met such a number."""


class CallbackError(RlhydraError):
    """A callback raised. It may have left the agent half changed, so nothing more is saved."""
