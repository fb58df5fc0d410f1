"""Starts or joins the Dask cluster that a config names, and checks it before any work."""

import asyncio
import inspect
import logging
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pkgutil import resolve_name
from secrets import token_hex
from typing import Any, TypeAlias

import dask
import fsspec
from distributed import Client, LocalCluster, Security, SpecCluster
from distributed.utils import silence_logging_cmgr
from distributed.versions import VersionMismatchWarning

from bigsvd.errors import ClusterError, ParameterError
from bigsvd.execution.cluster import worker
from bigsvd.execution.cluster.pool import WorkerPool, require_same_versions
from bigsvd.execution.resources import core_count, memory_limit, shared_memory_limit
from bigsvd.options.cluster import TLS_FILES, ComputeConfig

Url: TypeAlias = tuple[str, Mapping[str, Any] | None]
"""A path, a glob or a URL, with its storage options."""
CONNECT = 30.0
"""Seconds for a scheduler that is said to be running to answer."""
_DASHBOARD = {"dashboard_address": "127.0.0.1:0"}
"""Keeps the dashboard on loopback. Dask's default is every interface, whatever the host."""
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
"""Settings for a local cluster. Dask's profiler takes cores from the work, and so does its trimming
of the heap, which gives every temporary array fresh pages."""
_EXTRAS = {"dask_jobqueue": "slurm", "dask_kubernetes": "kubernetes"}


@contextmanager
def launched(config: ComputeConfig, reads: Iterable[Url], writes: Iterable[Url]) -> Iterator[None]:
    """Make the cluster's client the active one inside, and afterwards stop what was started."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set({"bigsvd.wait": config.wait}))
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = _start(config, stack) if config.cluster else _join(config)
        stack.enter_context(client)
        try:
            theirs = client.run_on_scheduler(worker.versions)
        except ImportError as error:
            theirs = error
        require_same_versions("the scheduler", theirs)
        pool = WorkerPool(client, config.min_workers or config.workers or 1)
        for url, options in reads:
            _require_readable(pool, url, options or {})
        for url, options in writes:
            _require_writable(pool, url, options or {})
        yield


def _join(config: ComputeConfig) -> Client:
    files = {name: getattr(config, name) for name in TLS_FILES}
    for name, path in files.items():
        if path and not path.is_file():
            raise ParameterError(f"{name}={path} does not exist", name)
    keys = ("tls_ca_file", "tls_client_cert", "tls_client_key")
    given = {key: str(path) for key, path in zip(keys, files.values(), strict=True) if path}
    try:
        return Client(
            config.scheduler, security=Security(**given), timeout=min(config.wait, CONNECT)
        )
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise ClusterError(
            f"cannot connect to the scheduler at {config.scheduler}: {_reason(error)}; check that "
            f"it is running, its address, and for tls:// {', '.join(TLS_FILES)}"
        ) from error


def _start(config: ComputeConfig, stack: ExitStack) -> Client:
    kind = _cluster_class(config.cluster or "")
    if issubclass(kind, LocalCluster):
        stack.enter_context(dask.config.set(_QUIET))
    try:
        cluster = kind(**cluster_arguments(kind, config))
        stack.callback(_close, cluster)
        if config.workers and not issubclass(kind, LocalCluster):
            _scale(cluster, config.workers)
        return Client(cluster)
    except Exception as error:
        raise ClusterError(
            f"cannot start cluster={config.cluster}: {_reason(error)}; check its arguments"
        ) from error


def _scale(cluster: Any, workers: int) -> None:
    """Start workers, and raise if the batch system refuses a job, which ``scale`` only logs."""

    async def scaled() -> None:
        cluster.scale(workers)
        await cluster

    if isinstance(cluster, SpecCluster):
        with silence_logging_cmgr(logging.CRITICAL, root="tornado"):
            cluster.sync(scaled)
    else:
        cluster.scale(workers)


def _close(cluster: Any) -> None:
    with suppress(AssertionError):  # Dask's complaint of a job that never started
        cluster.close()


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


def _cluster_class(name: str) -> type:
    try:
        kind = LocalCluster if name == "local" else resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        extra = _EXTRAS.get(name.partition(".")[0]) if isinstance(error, ImportError) else None
        remedy = f'run pip install ".[{extra}]"' if extra else "check the name"
        raise ParameterError(f"cannot load cluster={name}: {error}; {remedy}", "cluster") from error
    if not (inspect.isclass(kind) and hasattr(kind, "scheduler_address")):
        raise ParameterError(f"cluster={name} is not a Dask cluster class", "cluster")
    return kind


def _reason(error: BaseException) -> str:
    """Return the message of the error's root cause, on one short line."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(str(error).split())[:300] or type(error).__name__


def _require_readable(pool: WorkerPool, url: str, options: Mapping[str, Any]) -> None:
    """Refuse an input that a worker cannot see. For a glob or ``latest/``, check its folder."""
    folder = re.sub(r"[^/]*[*\[].*|(?<![^/])latest/.*", "", url) or "."
    try:
        fs, path = fsspec.url_to_fs(folder, **options)
        fs.info(path)
    except Exception:
        return  # not the workers' fault, and the reader will say what is wrong
    _require_access(pool, fs, path, url, write=False)


def _require_writable(pool: WorkerPool, url: str, options: Mapping[str, Any]) -> None:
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
        _require_access(pool, fs, probe_file, url, write=True)
    finally:
        with suppress(OSError):
            fs.rm_file(probe_file)


def _require_access(pool: WorkerPool, fs: Any, path: str, url: str, write: bool) -> None:
    """Have every worker find ``path``, and perhaps write it. An error names ``url``."""
    action = "write to" if write else "read"
    url = re.sub(r"(?<=://)[^/]*@|\?.*=.*", "", url)  # hide any password or query
    remedy = (
        "mount it at the same path on every worker, or use an object store"
        if "local" in fs.protocol
        else "give the workers its credentials and library, or pass storage_options"
    )
    for address, fault in pool.ask(_try_access, fs, path, write).items():
        if fault:
            raise ClusterError(f"the worker at {address} cannot {action} {url} ({fault}); {remedy}")


async def _try_access(fs: Any, path: str, write: bool) -> str | None:
    """Run on a worker, in threads so that a slow store stops no heartbeat. Return any fault."""
    try:
        fs.invalidate_cache()
        await asyncio.to_thread(fs.info, path)
        if write:
            await asyncio.to_thread(fs.pipe_file, path, b"")
    except FileNotFoundError:
        return "it is not there"
    except Exception as error:
        return " ".join(str(error).split())[:200] or type(error).__name__
    return None
