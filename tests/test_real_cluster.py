"""One pipeline file on threads, and on ``dask scheduler`` and ``dask worker`` behind TLS."""

import gzip
import json
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import trustme
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.errors import ClusterError
from bigsvd.execution.context import connected
from bigsvd.execution.progress import reporting
from bigsvd.options.cluster import ComputeConfig
from tests.known import ROOT
from tests.servers import NO_RETRIES, eventually, free_ports, listening

PROGRAMS = Path(sys.executable).parent
FASHION = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")


@contextmanager
def started(*command, **options):
    with subprocess.Popen([PROGRAMS / command[0], *map(str, command[1:])], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """The shipped config for a scheduler, beside keys that a running one accepts."""
    folder, (port,) = tmp_path_factory.mktemp("site"), free_ports(1)
    keys, authority = folder / "tls", trustme.CA()
    keys.mkdir()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(keys / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(keys / "client.pem")
    certificate.private_key_pem.write_to_path(keys / "client.key")
    shipped = (ROOT / "configs" / "scheduler.yaml").read_text()
    (folder / "scheduler.yaml").write_text(shipped.replace("8786", str(port)))
    common = [
        *("--tls-ca-file=ca.pem", "--tls-cert=client.pem", "--tls-key=client.key"),
        *("--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"),
    ]
    worker = ["worker", f"tls://127.0.0.1:{port}", "--no-nanny", "--nthreads=1"]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for role in (["scheduler", f"--port={port}"], worker, worker):
            stack.enter_context(started("dask", *role, *common, cwd=keys, stderr=log))
        eventually(lambda: listening(port))
        yield folder / "scheduler.yaml"


def pipeline(folder, place, storage_options=None, **stages):
    stages = stages or {
        "filled": {"use": "impute", "input": "table", "method": "svd", "rank": 4},
        "model": {"use": "pca", "input": "filled", "rank": 4},
        "scores": {"use": "transform", "model": "model", "input": "filled"},
    }
    settings = {
        "name": "test",
        "output": f"{place}/results",
        **({"storage_options": storage_options} if storage_options else {}),
        "stages": {"table": {"use": "read", "path": f"{place}/x.zarr"}, **stages},
    }
    (folder / "pipeline.yaml").write_text(json.dumps(settings))
    return folder / "pipeline.yaml"


@pytest.fixture
def bucket(s3):
    """A prefix that holds a matrix with gaps, and the singular values of the whole matrix."""
    url, x = s3.url(), bigsvd.generate(8_000, 30, rank=4, gaps=0.05, dtype="float64")
    x.write(f"{url}/x.zarr")
    return url, x.attrs["singular_values"]


def test_fashion_mnist_with_gaps_gives_one_answer_on_threads_and_on_workers(config, tmp_path):
    if not FASHION.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    pixels = np.frombuffer(gzip.decompress(FASHION.read_bytes()), np.uint8, offset=16)
    pixels = pixels.reshape(-1, 28, 28)[:3000, ::2, ::2].reshape(3000, -1).astype(np.float32)
    pixels[np.random.default_rng(0).random(pixels.shape) < 0.1] = np.nan
    zarr.create_array(tmp_path / "x.zarr", data=pixels, chunks=(500, 196))
    scores = []
    for where in (ROOT / "configs" / "laptop.yaml", config):
        bigsvd.run(pipeline(tmp_path, tmp_path), config=where, force="filled")
        scores.append(bigsvd.read(tmp_path / "results/latest/scores.zarr").to_numpy())
    assert_allclose(*scores, atol=1e-3 * scores[0].std())


def test_a_key_from_another_authority_is_turned_away(config, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "stranger.pem"
    )
    stranger = ComputeConfig(
        scheduler=config.read_text().split("scheduler: ")[1].split()[0],
        tls_ca_file=config.parent / "tls" / "ca.pem",
        tls_cert=tmp_path / "stranger.pem",
        wait=1,
    )
    with pytest.raises(ClusterError, match=r"cannot connect.*tls_cert"):
        connected(stranger).__enter__()


def test_workers_without_the_store_s_credentials_stop_the_run_early(config, s3, bucket, tmp_path):
    path = pipeline(tmp_path, bucket[0], {"endpoint_url": s3.endpoint})
    with pytest.raises(ClusterError, match=r"cannot read s3://.*give the workers its credentials"):
        bigsvd.run(path, config=config)


def test_a_pipeline_on_s3_outlasts_a_time_without_it(config, s3, bucket, tmp_path):
    url, singular_values = bucket
    restart = threading.Timer(0.5, s3.start)

    @contextmanager
    def reporter(title, total):
        if "writing" in title and restart.ident is None:
            s3.stop()
            restart.start()
        yield lambda rows: None

    with reporting(reporter):
        bigsvd.run(pipeline(tmp_path, url, s3.storage_options | NO_RETRIES), config=config)
    restart.join()
    model = bigsvd.load(f"{url}/results/latest/model.zarr")
    scores = bigsvd.read(f"{url}/results/latest/scores.zarr").to_numpy()
    assert_allclose(model.singular_values, singular_values, rtol=1e-4)
    assert_allclose(np.linalg.norm(scores, axis=0), singular_values, rtol=1e-4)


def test_of_two_runners_that_race_for_one_s3_output_one_wins(config, s3, bucket, tmp_path):
    (tmp_path / "gate.py").write_text(
        "import pathlib, time\n"
        "def wait(input):\n"
        "    while not pathlib.Path(__file__).with_name('open').exists():\n"
        "        time.sleep(0.05)\n"
        "    return input\n"
    )
    url, stage = bucket[0], {"use": "gate:wait", "input": "table"}
    command = ["run", pipeline(tmp_path, url, s3.storage_options, copy=stage), "--config", config]
    with started("bigsvd", *command) as one, started("bigsvd", *command) as other:
        eventually(lambda: one.poll() is not None or other.poll() is not None)
        (tmp_path / "open").touch()
        assert sorted([one.wait(), other.wait()]) == [0, 75]
    copy, given = (bigsvd.read(f"{url}/{x}.zarr") for x in ("results/latest/copy", "x"))
    assert_array_equal(copy.to_numpy(), given.to_numpy())
