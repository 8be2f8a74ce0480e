"""What the config alone says of `train.compiler`."""

from msgspec.structs import replace

from rlhydra.config.schema import Config


def obstacle_to_xla(config: Config) -> str | None:
    if config.compute.strategy != "none":
        return f"compute.strategy={config.compute.strategy}"
    if config.agent.recurrent:
        return "agent.recurrent=true"
    if config.agent.batch_size is None:
        return "agent.batch_size=null, whose batches change their size"
    return None


def with_compiler(config: Config, compiler: str) -> Config:
    return replace(config, train=replace(config.train, compiler=compiler))


def first_compiler(config: Config) -> str:
    """That of the updates before `train.eager_from`."""
    is_deferred = config.train.compiler == "eager" and not config.train.is_eager
    return "auto" if is_deferred else config.train.compiler


def keeping_compiler(stored: Config, requested: Config) -> Config:
    """`auto` means what it was settled as when the run began, unless it now has replicas."""
    if first_compiler(requested) != "auto":
        return requested
    hindered = stored.train.compiler == "xla" and obstacle_to_xla(requested)
    return with_compiler(requested, "graph" if hindered else stored.train.compiler)
