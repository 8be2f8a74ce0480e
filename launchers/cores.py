"""How many cores this process may really use."""

import math
import os
from pathlib import Path

# Thread pools of numerical libraries would fight the learner for its cores.
SINGLE_THREADED = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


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
