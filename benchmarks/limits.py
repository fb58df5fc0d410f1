"""The least that a job could take on this machine, by reading, BLAS and writing alone.

Each part is measured with none of bigsvd's code, on every core.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Zstd
from threadpoolctl import threadpool_limits

from benchmarks.contest import timed
from benchmarks.workloads import FOLDER

CORES = len(os.sched_getaffinity(0))
ZSTD_MAGIC = bytes.fromhex("28b52ffd")
MARGIN = 14
"""The vectors that a dense Krylov block needs beyond the rank."""


def on_every_core(job: Callable[[int], Any]) -> float:
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        return min(timed(lambda: list(pool.map(job, range(CORES))))[0] for _ in range(2))


def reading(path: Path) -> float:
    """Seconds to read a file or a store into memory that is used again, decoding any zstd."""
    files = sorted(x for x in path.rglob("*") if x.is_file()) if path.is_dir() else [path]
    largest = max(files, key=lambda file: file.stat().st_size).read_bytes()
    decoded = len(Zstd().decode(largest)) if largest.startswith(ZSTD_MAGIC) else 0
    buffers = [(np.ones(len(largest), "u1"), np.ones(decoded, "u1")) for _ in range(CORES)]

    def read(core: int) -> None:
        content, cells = buffers[core]
        for name in files[core::CORES]:
            with name.open("rb", buffering=0) as file:
                size = file.readinto(content)
            if content[:4].tobytes() == ZSTD_MAGIC:
                Zstd().decode(content[:size], out=cells)

    return on_every_core(read)


def writing(size: float) -> float:
    """Seconds to write ``size`` bytes, as far as the page cache."""
    return size * _seconds_a_byte()


def multiplying(flops: float, dtype: Any) -> float:
    """Seconds for ``flops``, at the pace of a large square product."""
    return flops * _seconds_a_flop(np.result_type(dtype, np.float32))


def fitting(shape: tuple[int, int], dtype: Any, rank: int, method: str, passes: int) -> float:
    """Seconds of BLAS for a dense fit by the method, and in the passes, that bigsvd took."""
    each = passes * 4 * (rank + MARGIN) if method == "krylov" else min(shape)
    return multiplying(shape[0] * shape[1] * each, dtype)


@cache
def _seconds_a_flop(dtype: np.dtype[Any], side: int = 1500) -> float:
    squares = np.ones((CORES, 2, side, side), dtype)
    seconds = on_every_core(lambda i: np.matmul(squares[0, 0], squares[i, 0], out=squares[i, 1]))
    return seconds / (CORES * 2 * side**3)


@cache
def _seconds_a_byte() -> float:
    content = np.ones(50_000_000, "u1")

    def write(core: int) -> None:
        with tempfile.TemporaryFile(dir=FOLDER) as file:
            file.write(content.data)

    return on_every_core(write) / (CORES * content.nbytes)
