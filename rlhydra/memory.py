"""How much memory this process may really use."""

import os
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
