"""The memory, cores and GPUs that this process may really use."""

import functools
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

_VECTOR_FLAGS = ("avx", "avx2", "fma", "avx512f", "avx512_bf16", "amx_bf16")


def usable_memory(
    cgroup: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> tuple[float, str]:
    """The least of the machine's, a container's and a SLURM job's bytes, and whose they are."""
    limits = [(psutil.virtual_memory().total, "this machine")]
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if megabytes := per_node or per_cpu * (cpus or usable_cores()):
        limits.append((megabytes << 20, "this job"))
    for file in _memory_limit_files(cgroup, own):
        if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
            limits.append((int(text), "this container"))
    return min(limits, key=lambda limit: limit[0])


def _memory_limit_files(cgroup: Path, membership: Path) -> Iterator[Path]:
    """Of this process's control group and those above it, in both of their versions."""
    for line in membership.read_text().splitlines():
        own = Path(line.split(":", 2)[2].lstrip("/"))
        for group in (own, *own.parents):
            yield cgroup / group / "memory.max"
            yield cgroup / "memory" / group / "memory.limit_in_bytes"


def visible_gpus(devices: Path = Path("/dev")) -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.split(",") if name and not name.startswith("-")]
    return [str(number) for number, _ in enumerate(devices.glob("nvidia[0-9]*"))]


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The least of the CPU affinity, a container's quota and a SLURM task's allocation."""
    limits = [len(os.sched_getaffinity(0)), _quota(cgroup), os.environ.get("SLURM_CPUS_PER_TASK")]
    return min(int(limit) for limit in limits if limit)


def _quota(cgroup: Path) -> int | None:
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, v1
        try:
            quota, period = " ".join((cgroup / name).read_text() for name in names).split()
        except OSError:
            continue
        if quota.isdigit():
            return math.ceil(int(quota) / int(period))
    return None


def cpu_model() -> str:
    return _cpu_facts().get("model name", platform.machine())


def cpu_type() -> str:
    """What libraries choose their routines by. In a virtual machine, the name says too little."""
    facts = _cpu_facts()
    vectors = [flag for flag in _VECTOR_FLAGS if flag in facts.get("flags", "").split()]
    return " ".join([facts.get("vendor_id", "?"), f"family {facts.get('cpu family')}", *vectors])


def has_bfloat16() -> bool:
    return "bf16" in cpu_type()


@functools.cache
def _cpu_facts() -> dict[str, str]:
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    pairs = (line.partition(":") for line in first_core.splitlines())
    return {key.strip(): value.strip() for key, _, value in pairs}
