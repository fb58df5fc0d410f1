"""Checks that workers see the same inputs and outputs as this process."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from secrets import token_hex
from typing import Any

import fsspec

from bigsvd.errors import ClusterError
from bigsvd.execution.cluster.pool import WorkerPool


def require_readable(pool: WorkerPool, url: str, options: Mapping[str, Any]) -> None:
    """Refuse an input that a worker cannot see. For a glob or ``latest/``, check its folder."""
    folder = re.sub(r"[^/]*[*\[].*|(?<![^/])latest/.*", "", url) or "."
    try:
        fs, path = fsspec.url_to_fs(folder, **options)
        fs.info(path)
    except Exception:
        return  # not the workers' fault, and the reader will say what is wrong
    _require(pool, _read, fs, path, f"read {_shown(url)}")


def require_writable(pool: WorkerPool, url: str, options: Mapping[str, Any]) -> None:
    """Refuse an output that a worker cannot write, such as a same-named folder on its own disk.

    This process writes a probe file, which each worker must find and write again.
    """
    fs, folder = fsspec.url_to_fs(url, **options)
    while "local" in fs.protocol and folder and not fs.isdir(folder):
        folder = folder.rpartition("/")[0]
    probe_file = f"{folder}/.bigsvd-{token_hex(8)}.probe"
    try:
        fs.pipe_file(probe_file, b"")
    except Exception:
        return  # not the workers' fault, and the writer will say what is wrong
    try:
        _require(pool, _write, fs, probe_file, f"write to {_shown(url)}")
    finally:
        with suppress(OSError):
            fs.rm_file(probe_file)


def _require(
    pool: WorkerPool, check: Callable[[Any, str], None], fs: Any, path: str, action: str
) -> None:
    remedy = (
        "mount it at the same path on every worker, or use an object store"
        if "local" in fs.protocol
        else "give the workers its credentials and library, or pass storage_options"
    )
    for address, fault in pool.ask(_attempt, check, fs, path).items():
        if fault:
            raise ClusterError(f"the worker at {address} cannot {action} ({fault}); {remedy}")


async def _attempt(check: Callable[[Any, str], None], fs: Any, path: str) -> str | None:
    try:
        await asyncio.to_thread(check, fs, path)  # a slow store must not stop the heartbeat
    except FileNotFoundError:
        return "it is not there"
    except Exception as error:
        return " ".join(str(error).split())[:200] or type(error).__name__
    return None


def _read(fs: Any, path: str) -> None:
    fs.invalidate_cache()
    fs.info(path)


def _write(fs: Any, probe_file: str) -> None:
    _read(fs, probe_file)
    fs.pipe_file(probe_file, b"")


def _shown(url: str) -> str:
    """Return ``url`` without any password or query."""
    return re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", url)
