"""Starts TensorFlow so that results depend neither on the number of cores nor on timing."""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rlhydra.errors import ConfigError, RlhydraError
from rlhydra.system.streams import quiet_imports

_NEW_SLOT_OFFSET = 312  # of tp_new in CPython 3.11's type objects, on x86-64

# For Model.fit, at half a second in every process.
_WANTED_BY_KERAS_ALONE = ("pandas", "scipy")
_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_MERGING = "arithmetic_optimization"
_MAX_THREADS = 8  # an update has no more branches that could run side by side
_VARIABLES = {
    "TF_NUM_INTRAOP_THREADS": "1",  # in case the import already runs operations
    "TF_ENABLE_ONEDNN_OPTS": "0",  # or TensorFlow would choose its kernels by the type of CPU
}
# The pass only slows small sums down, and the fast minimum and maximum would swallow a NaN.
_XLA_FLAGS = "--xla_disable_hlo_passes=tree_reduction_rewriter --xla_cpu_enable_fast_min_max=false"


def set_variables() -> None:
    """Call before anything that may import TensorFlow."""
    if "tensorflow" not in sys.modules:
        os.environ.setdefault(_LOG_LEVEL, "3")
        os.environ.update(_VARIABLES)
    if _XLA_FLAGS not in (flags := os.environ.get("XLA_FLAGS", "")):  # read when XLA is first used
        os.environ["XLA_FLAGS"] = f"{flags} {_XLA_FLAGS}".strip()


def without_our_flags(variables: Mapping[str, str]) -> dict[str, str]:
    """For another program, whose XLA may not know them."""
    flags = variables.get("XLA_FLAGS", "").replace(_XLA_FLAGS, "").strip()
    others = {name: value for name, value in variables.items() if name != "XLA_FLAGS"}
    return others | ({"XLA_FLAGS": flags} if flags else {})


@contextlib.contextmanager
def hidden_modules(names: Iterable[str]) -> Iterator[None]:
    """Makes importing them fail meanwhile, unless they are loaded already."""
    absent = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def import_tensorflow() -> None:
    """Imports TensorFlow and TF-Agents without their notices."""
    set_variables()
    # TF-Agents would import dm_control, which then settles on a renderer that needs a screen.
    with quiet_imports(), hidden_modules(["dm_control"]):
        import tensorflow as tf
        from tf_agents.environments import suite_dm_control as suite
    if suite.suite is None and importlib.util.find_spec("dm_control"):  # for users of that suite
        from tensorflow.python.util.lazy_loader import LazyLoader

        suite.suite = LazyLoader("suite", vars(suite), "dm_control.suite")
        suite.pixels = LazyLoader("pixels", vars(suite), "dm_control.suite.wrappers.pixels")
    _plug_leak(tf.__internal__.EagerTensor)


def tensorflow_can_start() -> bool:
    """Whether it is yet to be imported, or has the threads and the kernels of a run already."""
    return "tensorflow" not in sys.modules or (_has_one_thread() and not onednn_is_on())


def threads_can_be_ours() -> bool:
    """Whether it has one thread for each operation, or has run none yet."""
    if "tensorflow" not in sys.modules or _has_one_thread():
        return True
    return sys.modules["tensorflow.python.eager.context"].context()._context_handle is None


def onednn_is_on() -> bool:
    """For every operation. TensorFlow settles that as it is imported."""
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


def _has_one_thread() -> bool:
    if os.environ.get("TF_NUM_INTRAOP_THREADS") == "1":
        return True
    return sys.modules["tensorflow"].config.threading.get_intra_op_parallelism_threads() == 1


@contextlib.contextmanager
def environment_kept() -> Iterator[None]:
    """Afterwards `os.environ` is as it was."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def borrowed_tensorflow() -> Iterator[None]:
    """For a run inside the caller's program. Undoes all of `start_tensorflow` but its threads."""
    import_tensorflow()  # whole, since the caller may go on to use Keras
    import tensorflow as tf
    from tensorflow.python.ops import gen_math_ops

    add_n, options = gen_math_ops.add_n, tf.config.optimizer.get_experimental_options()
    tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
    try:
        yield
    finally:
        gen_math_ops.add_n = add_n
        tf.config.optimizer.set_experimental_options({_MERGING: options.get(_MERGING)})
        tf.config.experimental.enable_tensor_float_32_execution(tf32)


def import_for_a_run(logged: bool) -> None:
    """If standard error is `logged`, TensorFlow's warnings are wanted for a missing GPU."""
    if logged and "tensorflow" not in sys.modules and os.environ.get(_LOG_LEVEL, "3") == "3":
        os.environ[_LOG_LEVEL] = "1"
    fresh = "tf_agents" not in sys.modules
    with hidden_modules(_WANTED_BY_KERAS_ALONE), quiet_imports():  # no collection before the freeze
        import_tensorflow()
        if fresh:
            gc.freeze()  # modules stay for good; visiting them slows every collection and the exit


def start_tensorflow(threads: int, logged: bool = False) -> None:
    """Call before the first operation. `threads` operations may then run side by side."""
    import_for_a_run(logged)
    import tensorflow as tf

    try:
        # Splitting one operation over threads would tie the order of its sums to the core count.
        tf.config.threading.set_intra_op_parallelism_threads(1)
    except RuntimeError:
        if not _has_one_thread():
            raise RlhydraError(
                "TensorFlow already runs in this process with other thread settings, which "
                "would change the result. Train in a new process."
            ) from None
    with contextlib.suppress(RuntimeError):  # fixed by an earlier run; affects speed only
        tf.config.threading.set_inter_op_parallelism_threads(min(threads, _MAX_THREADS))
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)

    # Otherwise recent NVIDIA GPUs round the operands of float32 products to a 10-bit mantissa.
    tf.config.experimental.enable_tensor_float_32_execution(False)

    # AddN starts from whichever input no other operation still holds, which depends on thread
    # timing, and float addition is not associative. So gradients are summed pair by pair, and
    # the optimiser pass that would merge such pairs into an AddN again is off.
    from tensorflow.python.ops import gen_math_ops

    if not isinstance(gen_math_ops.add_n, functools.partial):
        gen_math_ops.add_n = functools.partial(_add_in_order, gen_math_ops.add_n)
    tf.config.optimizer.set_experimental_options({_MERGING: False})


def mirrored_strategy(replicas: int | None) -> Any:
    """On the GPUs, or else on parts of the CPU. Call before TensorFlow's first operation."""
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    count = replicas or len(gpus)
    if not count or 0 < len(gpus) < count:
        raise ConfigError(
            f"compute.strategy=mirrored found {len(gpus)} GPUs, with compute.replicas={replicas}"
        )
    if not gpus:
        [cpu] = tf.config.list_physical_devices("CPU")
        parts = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, parts)
    devices = tf.config.list_logical_devices("GPU" if gpus else "CPU")[:count]
    # Collective operations would sum in an order of their own, and clash between runs.
    return tf.distribute.MirroredStrategy(devices, tf.distribute.ReductionToOneDevice())


def device_name() -> str:
    """Of the GPUs that TensorFlow sees, or else CPU."""
    import tensorflow as tf

    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return ", ".join(gpu.get("device_name", "GPU") for gpu in details) or "CPU"


def _add_in_order(add_n: Any, inputs: Sequence[Any], name: str | None = None) -> Any:
    def add(left: Any, right: Any) -> Any:
        # Only AddN takes the lists of a loop's gradient. Of two terms, its order cannot matter.
        return add_n([left, right]) if getattr(left, "dtype", None) == "variant" else left + right

    return functools.reduce(add, inputs)


def _plug_leak(tensor_type: type) -> None:
    """Under Python 3.11, TensorFlow 2.15 leaks some 40 bytes with every eager tensor.

    `object.__new__` sets room aside for attributes, which the tensor's destructor never frees.
    CPython's plain constructor does not. See https://github.com/tensorflow/tensorflow/issues/62551.
    """
    # Not by assigning __new__: a signal handler could raise in it, where TensorFlow never checks.
    ours, inherited = (
        ctypes.c_void_p.from_address(id(kind) + _NEW_SLOT_OFFSET) for kind in (tensor_type, object)
    )
    if ours.value == inherited.value:
        ours.value = ctypes.cast(ctypes.pythonapi.PyType_GenericNew, ctypes.c_void_p).value
