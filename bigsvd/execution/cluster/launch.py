"""Starts or joins the Dask cluster that a config names, and checks it before any work."""

import asyncio
import inspect
import logging
import re
from contextlib import ExitStack, suppress
from pkgutil import resolve_name
from secrets import token_hex
from typing import Any

import dask
import fsspec
from distributed import Client, LocalCluster, Security, SpecCluster
from distributed.utils import silence_logging_cmgr

from bigsvd.errors import ClusterError, ParameterError
from bigsvd.execution.cluster.backend import DaskCluster
from bigsvd.execution.resources import core_count, memory_limit, shared_memory_limit
from bigsvd.options.cluster import TLS_FILES, ComputeConfig

_DASHBOARD = {"dashboard_address": "127.0.0.1:0"}  # Dask's default is every interface
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
"""Dask's profiler, and its trimming of the heap, take cores from the work."""
_EXTRAS = {"dask_jobqueue": "slurm", "dask_kubernetes": "kubernetes"}


def launch(config: ComputeConfig, stack: ExitStack) -> Client:
    """Return the active client, once its workers are up. ``stack`` stops what was started."""
    stack.enter_context(dask.config.set(_QUIET | {"bigsvd.wait": config.wait}))
    client = _start(config.cluster, config, stack) if config.cluster else _join(config)
    DaskCluster(stack.enter_context(client)).workers(config.min_workers or config.workers or 1)
    return client


def _join(config: ComputeConfig) -> Client:
    paths = {name: path for name in TLS_FILES if (path := getattr(config, name))}
    if absent := [name for name, path in paths.items() if not path.is_file()]:
        raise ParameterError(f"{absent[0]}={paths[absent[0]]} does not exist", absent[0])
    files = {re.sub("(?=cert|key)", "client_", name): str(path) for name, path in paths.items()}
    try:
        return Client(config.scheduler, security=Security(**files), timeout=min(config.wait, 30))
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise ClusterError(
            f"cannot connect to the scheduler at {config.scheduler}: {_reason(error)}; check that "
            f"it is running, its address, and for tls:// {', '.join(TLS_FILES)}"
        ) from error


def _start(name: str, config: ComputeConfig, stack: ExitStack) -> Client:
    async def scale() -> None:
        cluster.scale(config.workers)
        await cluster  # raises if the batch system refuses a job, which ``scale`` only logs

    def close() -> None:
        with suppress(AssertionError):  # Dask's complaint of a job that never started
            cluster.close()

    try:
        kind = LocalCluster if name == "local" else resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        extra = _EXTRAS.get(name.partition(".")[0]) if isinstance(error, ImportError) else None
        remedy = f'run pip install ".[{extra}]"' if extra else "check the name"
        raise ParameterError(f"cannot load cluster={name}: {error}; {remedy}", "cluster") from error
    if not (inspect.isclass(kind) and hasattr(kind, "scheduler_address")):
        raise ParameterError(f"cluster={name} is not a Dask cluster class", "cluster")
    try:
        cluster: Any = kind(**cluster_arguments(kind, config))
        stack.callback(close)
        if config.workers and not isinstance(cluster, SpecCluster):
            cluster.scale(config.workers)
        elif config.workers and not isinstance(cluster, LocalCluster):
            with silence_logging_cmgr(logging.CRITICAL, root="tornado"):
                cluster.sync(scale)
        return Client(cluster, direct_to_workers=isinstance(cluster, LocalCluster))
    except Exception as error:
        message = f"cannot start cluster={name}: {_reason(error)}; check its arguments"
        raise ClusterError(message) from error


def cluster_arguments(kind: type, config: ComputeConfig) -> dict[str, Any]:
    """Return the arguments for the cluster class: the config's, over defaults for loopback."""
    given = config.arguments or {}
    if issubclass(kind, LocalCluster):
        threads = given.get("threads_per_worker", 1)
        workers = given.get("n_workers") or config.workers or max(core_count() // threads, 1)
        return {
            "host": None if "interface" in given else "127.0.0.1",
            "protocol": "tls://" if given.get("security") else "tcp://",
            "n_workers": workers,
            # Dask's own default misses the limits of Slurm and of a parent control group.
            "memory_limit": min(shared_memory_limit() // workers, memory_limit()),
            "threads_per_worker": threads,
            "silence_logs": logging.CRITICAL,  # a task's error is reported by its caller
            **_DASHBOARD,
            **given,
        }
    if "scheduler_options" in inspect.signature(kind).parameters:
        return given | {"scheduler_options": _DASHBOARD | given.get("scheduler_options", {})}
    return given


def _reason(error: BaseException) -> str:
    """Return the message of the error's root cause, on one short line."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())[:300] or type(error).__name__


def require_access(client: Client, url: str, options: Any, write: bool) -> None:
    """Refuse a path that this process can use and a worker cannot. For a glob, try its folder.

    To ``write``, each worker must find a file made here: a folder of its own would not do.
    """
    folder = url if write else re.sub(r"[^/]*[*\[].*|(?<![^/])latest/.*", "", url) or "."
    try:
        fs, path = fsspec.url_to_fs(folder, **options or {})
        while write and "local" in fs.protocol and path and not fs.isdir(path):
            path = path.rpartition("/")[0]
        if write:
            fs.pipe_file(path := f"{path}/.bigsvd-{token_hex(8)}.probe", b"")
        fs.info(path)
    except Exception:
        return  # not the workers' fault, and the reader or writer will say what is wrong

    def probe() -> None:
        fs.invalidate_cache()
        fs.info(path)
        if write:
            fs.pipe_file(path, b"")

    faults = client.run(asyncio.to_thread, probe, on_error="return")  # so heartbeats go on
    if write:
        with suppress(OSError):
            fs.rm_file(path)
    for address, fault in faults.items():
        if fault:
            url = re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", url)  # hide any password or query
            cause = "it is not there" if isinstance(fault, FileNotFoundError) else _reason(fault)
            raise ClusterError(
                f"the worker at {address} cannot {'write to' if write else 'read'} {url} "
                f"({cause}); mount it at the same path on every worker, or for an object store, "
                "give the workers its credentials and library, or pass storage_options"
            )
