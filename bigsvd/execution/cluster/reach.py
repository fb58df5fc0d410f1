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
from bigsvd.execution.cluster.roster import Roster


def require_readable(roster: Roster, url: str, options: Mapping[str, Any]) -> None:
    folder = re.sub(r"[^/]*[*\[].*|(?<![^/])latest/.*", "", url) or "."
    try:
        fs, path = fsspec.url_to_fs(folder, **options)
        fs.info(path)
    except Exception:
        return  # not the workers' fault, and the reader will say what is wrong
    _require(roster, _read, fs, path, f"read {_shown(url)}")


def require_writable(roster: Roster, url: str, options: Mapping[str, Any]) -> None:
    """A folder of the same name on a worker's own disk will not do, so they must find a mark."""
    fs, folder = fsspec.url_to_fs(url, **options)
    while "local" in fs.protocol and folder and not fs.isdir(folder):
        folder = folder.rpartition("/")[0]
    mark = f"{folder}/.bigsvd-{token_hex(8)}.probe"
    try:
        fs.pipe_file(mark, b"")
    except Exception:
        return  # not the workers' fault, and the writer will say what is wrong
    try:
        _require(roster, _write, fs, mark, f"write to {_shown(url)}")
    finally:
        with suppress(OSError):
            fs.rm_file(mark)


def _require(
    roster: Roster, probe: Callable[[Any, str], None], fs: Any, path: str, action: str
) -> None:
    remedy = (
        "mount it at the same path on every worker, or use an object store"
        if "local" in fs.protocol
        else "give the workers its credentials and library, or pass storage_options"
    )
    for address, fault in roster.ask(_attempt, probe, fs, path).items():
        if fault:
            raise ClusterError(f"the worker at {address} cannot {action} ({fault}); {remedy}")


async def _attempt(probe: Callable[[Any, str], None], fs: Any, path: str) -> str | None:
    try:
        await asyncio.to_thread(probe, fs, path)  # a slow store must not stop the heartbeat
    except FileNotFoundError:
        return "it is not there"
    except Exception as error:
        return " ".join(str(error).split())[:200] or type(error).__name__
    return None


def _read(fs: Any, path: str) -> None:
    fs.invalidate_cache()
    fs.info(path)


def _write(fs: Any, mark: str) -> None:
    _read(fs, mark)
    fs.pipe_file(mark, b"")


def _shown(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", url)
