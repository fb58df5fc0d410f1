import logging
import os
import shutil
from contextlib import closing

import dask
import pytest

from bigsvd.execution.resources import resident_memory
from tests.servers import S3Server, free_ports, s3_environment


def pytest_configure():
    """No test, and no process that one starts, can reach a real store by mistake."""
    os.environ.update(s3_environment(free_ports(1)[0], key="unknown-key"))


@pytest.fixture(autouse=True)
def fresh_process_size(monkeypatch):
    """Count this process as if it had just started.

    On the command line, ``memory`` bounds the whole process. A command that runs inside pytest
    would otherwise be charged for whatever the earlier tests have left there.
    """
    left_over = max(resident_memory() - 100_000_000, 0)
    name = "bigsvd.execution.budget.resident_memory"
    monkeypatch.setattr(name, lambda: max(resident_memory() - left_over, 0))


@pytest.fixture(scope="session", autouse=True)
def early_s3_storage(request):
    """Launch the storage before any test, since it holds writes back until it is 15 s old."""
    if shutil.which("weed") and any("s3" in test.fixturenames for test in request.session.items):
        request.getfixturevalue("s3_storage")


@pytest.fixture(scope="session")
def s3_storage(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs an S3 server: put SeaweedFS's weed on PATH")
    with closing(S3Server(tmp_path_factory.mktemp("s3"))) as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(s3_storage):
    pytest.importorskip("s3fs")
    s3_storage.start()
    return s3_storage


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A running ``S3Server``, which the environment also points to."""
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    yield s3_server
    if s3_server.process.poll() is not None:
        s3_server.start()


@pytest.fixture(scope="session")
def local_cluster():
    """Two worker processes of two threads. It is not in use until a client connects."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        memory_limit="2GB",
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def _dask_s_scheduler_is_left_as_it_was():
    before = dask.config.get("scheduler", None)
    yield
    assert dask.config.get("scheduler", None) == before


@pytest.fixture
def client(local_cluster):
    """Runs the test's sweeps on ``local_cluster``."""
    from distributed import Client

    with Client(local_cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client
