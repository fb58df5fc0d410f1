"""Scratch space in an object store, and how reads from one avoid waiting for each request."""

import gc
import pickle
import socket
import subprocess
import sys
import threading

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import bigsvd
from bigsvd.blocks.flattened import Flattened, InMemory, edges_of_chunks
from bigsvd.blocks.source import Layout, Source
from bigsvd.errors import ClusterError
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, using
from bigsvd.execution.orientation import Orientation
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import stream, sweep
from bigsvd.io.inputs import read_by_workers
from bigsvd.options.running import RunOptions
from bigsvd.paths import DataPath
from tests.models.fields import field
from tests.servers import eventually

CELLS = np.random.default_rng(0).integers(100, size=(2000, 40)).astype(float)


def objects(s3, url):
    """The size of each object. SeaweedFS also lists an emptied folder, as if it were one."""
    return {path: x["size"] for path, x in s3.fs.find(url, detail=True).items() if x["size"]}


@pytest.fixture
def table(tmp_path):
    pd.DataFrame(CELLS).add_prefix("x").to_csv(tmp_path / "x.csv", index=False)
    return tmp_path / "x.csv"


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr("bigsvd.io.scratch.MOST_HELD", 0)


@pytest.mark.parametrize("batches", [False, True])
def test_workers_read_parsed_input_from_s3(s3_server, client, table, small_allowance, batches):
    url, value = s3_server.url(), iter(np.split(CELLS, 4)) if batches else table
    matrix = bigsvd.read(value, scratch=url, storage_options=s3_server.storage_options)
    assert list(objects(s3_server, url).values()) == [CELLS.nbytes]
    expected = np.linalg.svd(CELLS, compute_uv=False)[:2]
    model = bigsvd.svd(matrix, rank=2, scratch=url, storage_options=s3_server.storage_options)
    assert_allclose(model.singular_values, expected)
    assert s3_server.storage_options["secret"].encode() not in pickle.dumps(model)
    saved = pickle.dumps(matrix)
    del matrix
    gc.collect()
    assert eventually(lambda: not objects(s3_server, url), 10)
    assert_array_equal(pickle.loads(saved).data.source.array.whole(), CELLS)


@pytest.mark.parametrize("fails", [False, True])
def test_a_copy_staged_on_s3_holds_the_same_cells_and_is_removed(s3_server, fails):
    class Failing(InMemory):
        def read(self, box):
            if fails and box[1].stop == 40:
                raise ZeroDivisionError
            return super().read(box)

    array, url = Failing(CELLS), s3_server.url()
    array.chunk_edges = edges_of_chunks(CELLS.shape, (2000, 7))
    with using(RunOptions("1MB", 1, url), storage=s3_server.storage_options):
        way, budget = Orientation(Flattened(array), staged=True, remote=True), budget_for()
    if fails:
        with pytest.raises(ZeroDivisionError):
            way.stage(budget)
    else:
        copy = way.stage(budget)
        assert len(objects(s3_server, url)) > 2
        assert_array_equal(copy.read(slice(5, 900), slice(3, 31)), CELLS[5:900, 3:31])
        copy.close()
    assert not objects(s3_server, url)


def test_a_process_removes_its_copies_and_those_of_killed_ones_but_nothing_else(s3):
    url, here = s3.url(), socket.gethostname()
    killed, *others = (
        f".bigsvd.{x}.ab.partial/1" for x in (f"{here}.9999999", f"{here}.1", "far.2")
    )
    s3.fs.pipe({f"{url}/{name}": b"1" for name in (killed, *others)})
    program = (
        "from bigsvd.execution.temporary import *\n"
        f"kept = RemoteScratch('x', ScratchUrl('{url}'))\n"
        "kept.path.write(b'1')\n"
        "raise SystemExit(3)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 3
    assert {x.split("/", 2)[2] for x in objects(s3, url)} == set(others)


def test_a_worker_that_cannot_see_a_copy_names_the_remedy(table, small_allowance, tmp_path):
    source = bigsvd.read(table, scratch=tmp_path / "scratch").data.source
    on_a_worker = pickle.loads(pickle.dumps(source))
    next((tmp_path / "scratch").iterdir()).unlink()
    with pytest.raises(ClusterError, match=r"cannot see the copy of .*x\.csv.*set scratch"):
        on_a_worker.read(source.all_rows, source.all_columns)


def test_workers_need_not_see_local_text(table):
    np.save(array := table.with_name("y.npy"), CELLS)
    paths = [(str(x), None) for x in (table, table.with_name("*.csv"), array, table.parent)]
    assert list(read_by_workers(paths)) == paths[2:]


class Distant(Source):
    """A read ends only once ``together`` of them are waiting, or the last has begun."""

    def __init__(self, together):
        self.layout = Layout((12, 2_000_000), np.dtype(float), np.arange(13), remote=True)
        self.together, self.begun, self.ended, self.most = together, [], [], 0
        self.lock = threading.Lock()

    def read(self, rows, columns):
        with self.lock:
            self.begun.append(rows.start)
            self.most = max(self.most, len(self.begun) - len(self.ended))
        eventually(lambda: len(self.begun) >= min(rows.start + self.together, 12), 5)
        return np.array([[rows.start]])

    def kernel(self, block, start):
        self.ended.append(start)
        return [(block.item(), start)]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("memory", "ahead"), [(20e6, 0), (70e6, 2), (1e9, 3)])
def test_remote_blocks_are_read_ahead_as_far_as_the_budget_allows(memory, ahead, streamed):
    source, seen = Distant(ahead), []
    schedule = plan_sweep(source, Cost(), Budget(int(memory), 1))
    if streamed:
        stream(source, schedule, source.kernel, lambda _, x: seen.extend(x), title="test")
    else:
        seen = sweep(source, schedule, source.kernel, title="test")
    assert seen == [(row, row) for row in range(12)]
    assert schedule.ahead == ahead
    assert source.most * 16e6 <= schedule.memory <= memory


@pytest.mark.parametrize("name", ["x.parquet", "x.npy", "x.zarr"])
def test_a_block_costs_one_request_for_about_its_own_bytes(name, s3, tmp_path, monkeypatch):
    cells, path = np.random.default_rng(0).random((2000, 40)), tmp_path / name
    if name == "x.parquet":
        frame = pd.DataFrame(cells).add_prefix("x.")
        frame.to_parquet(path, row_group_size=500, use_dictionary=False)
    elif name == "x.npy":
        np.save(path, cells)
    else:
        zarr.create_array(path, data=cells, chunks=(500, 40))
    s3.fs.put(str(path), url := f"{s3.url()}/{name}", recursive=True)
    source, fs, sizes = bigsvd.read(url).data.source, DataPath.at(url).fs, []
    call = fs._call_s3

    async def counted(method, *args, **kwargs):
        reply = await call(method, *args, **kwargs)
        sizes.extend([reply["ContentLength"]] if method == "get_object" else [])
        return reply

    monkeypatch.setattr(fs, "_call_s3", counted)
    monkeypatch.setattr(fs, "call_s3", lambda *x, **y: fsspec.asyn.sync(fs.loop, counted, *x, **y))
    assert source.layout.remote
    assert_array_equal(source.read(slice(500, 1000), source.all_columns), cells[500:1000])
    assert sizes == [pytest.approx(cells.nbytes / 4, rel=0.15)]


def test_a_region_of_a_remote_store_is_still_read_ahead(s3):
    maps = field(24)
    maps.to_zarr(url := f"{s3.url()}/x.zarr", consolidated=False)
    region = bigsvd.read(url, columns="lat=0..90")
    assert region.data.source.layout.remote
    assert_array_equal(region.to_xarray(), maps.where(maps.lat >= 0, drop=True))
