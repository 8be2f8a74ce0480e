"""The memory and the cores that this process may really use."""

import math
import os
import platform
from pathlib import Path

import psutil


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
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
