"""Finds the memory and cores that this process may use, and reads and writes sizes like 2GB."""

import ctypes
import math
import os
from functools import cache
from itertools import product
from pathlib import Path

import psutil

from bigsvd.errors import ParameterError

_process = cache(psutil.Process)  # making one costs more than asking it


def parse_memory(memory: int | str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        size = int(TypeAdapter(ByteSize).validate_python(memory))
    except ValidationError:
        size = 0
    if size <= 0:
        raise ParameterError(f"memory={memory!r} is not a size; write it like '2GB'", "memory")
    return size


def format_bytes(size: float) -> str:
    """Write a size to three figures, rounded up, in a form that ``memory`` accepts."""
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    value = size / 1000**power
    digits = 2 - int(math.log10(max(value, 1)))
    unit = ("B", "kB", "MB", "GB", "TB", "PB")[power]
    return f"{math.ceil(round(value * 10**digits, 6)) / 10**digits:g}{unit}"


def resident_memory() -> int:
    return int(_process(os.getpid()).memory_info().rss)


def release_memory() -> None:
    """Have glibc hand back freed memory, between phases that each fill the budget."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None) if psutil.LINUX else None:
        trim(0)


@cache
def memory_limit() -> int:
    """Return the most memory that this process may use, in bytes."""
    limits = [shared_memory_limit()]
    if psutil.LINUX:
        limits += [psutil.Process().rlimit(k)[0] for k in (psutil.RLIMIT_AS, psutil.RLIMIT_RSS)]
    return int(min(limit for limit in limits if limit > 0))


def shared_memory_limit() -> int:
    """Return the least of the machine's, the cgroup's and Slurm's limits, which children share."""
    files = ("memory.max", "memory.high", "memory/memory.limit_in_bytes")
    limits = [psutil.virtual_memory().total, *(x[0] for x in cgroup_settings(*files))]
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    limits.append(int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * 2**20)
    limits.append(int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * 2**20 * cpus)
    return int(min(limit for limit in limits if limit > 0))


@cache
def core_count() -> int:
    if cgroup_settings("cpu.max", "cpu/cpu.cfs_quota_us"):
        from dask.system import CPU_COUNT  # it knows quotas, but takes a while to load

        return int(CPU_COUNT)
    return len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1


def cgroup_settings(
    *names: str, membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> list[list[int]]:
    """Return the numbers in these files, for this process's control group and its ancestors.

    A name with a folder is of cgroup version 1, which has a tree for each controller.
    """
    files = set()
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level, name in product((group, *group.parents), map(Path, names)):
            files.add(root / name.parent / level / name.name)
    settings = [file.read_text().split() for file in files if os.access(file, os.R_OK)]
    return [list(map(int, words)) for words in settings if words and words[0].isdigit()]
