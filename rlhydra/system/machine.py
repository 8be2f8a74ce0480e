"""The memory and the cores that this process may really use."""

import functools
import math
import os
import platform
from pathlib import Path

import psutil

_VECTOR_FLAGS = ("avx", "avx2", "fma", "avx512f", "avx512_bf16", "amx_bf16")


def usable_memory(cgroup: Path = Path("/sys/fs/cgroup")) -> tuple[float, str]:
    """The least of the machine's, a container's and a SLURM job's bytes, and whose they are."""
    limits = [(psutil.virtual_memory().total, "this machine")]
    for file in (cgroup / "memory.max", cgroup / "memory/memory.limit_in_bytes"):  # v2, v1
        if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
            limits.append((int(text), "this container"))
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        limits.append((megabytes << 20, "this job"))
    return min(limits)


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
