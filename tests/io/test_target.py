"""A write that is killed, or that meets another, loses nothing."""

from contextlib import suppress
from itertools import count

import numpy as np
import pytest
import zarr

import bigsvd
from bigsvd.errors import BigSVDError
from bigsvd.io.target import replacing_store
from bigsvd.paths import DataPath
from tests.kills import kills

OLD, NEW = np.eye(3), 2 * np.eye(3)


def fail_to_write(path):
    with suppress(ZeroDivisionError), replacing_store(DataPath.at(path)):
        raise ZeroDivisionError


@pytest.mark.parametrize("swaps", [True, False], ids=["linux", "nfs"])
def test_a_kill_at_any_step_leaves_the_old_store_or_the_new(swaps, tmp_path):
    path, seen = tmp_path / "x.zarr", set()
    bigsvd.read(OLD).write(path)
    setup = "import bigsvd, bigsvd.io.target, numpy; new = bigsvd.read(2 * numpy.eye(3))"
    setup += f"; new.write({str(tmp_path / 'warm.zarr')!r})"
    if not swaps:
        setup += "; bigsvd.io.target._exchange = lambda *_: False"
    for _ in kills(setup, f"new.write({str(path)!r})"):
        if not swaps:
            fail_to_write(path)
        cells = zarr.open_array(path / "data")[:]
        seen.add(cells[0, 0])
        np.testing.assert_array_equal(cells, cells[0, 0] * OLD)
        for leftover in tmp_path.glob(".*.partial"):
            DataPath.at(leftover).remove()
        bigsvd.read(OLD).write(path)
    assert seen == {1, 2}
    assert sorted(x.name for x in tmp_path.iterdir()) == ["warm.zarr", "x.zarr"]


def test_a_replacement_in_a_bucket_can_be_read_wherever_it_stops(s3, monkeypatch):
    write, url, seen = DataPath.write, f"{s3.url()}/x.zarr", set()

    def failing(place, *parts):
        if "/x.zarr/" in place.fs_path and next(writes) == step:
            raise KeyboardInterrupt
        write(place, *parts)

    for step in range(4):  # noqa: B007
        bigsvd.read(OLD).write(url)
        writes = count()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patch.setattr(DataPath, "write", failing)
            bigsvd.read(NEW).write(url)
        seen.add(bigsvd.read(url).to_numpy().sum())
    assert seen == {OLD.sum(), NEW.sum()}


def test_a_failed_write_spares_the_store_that_another_finished_meanwhile(s3):
    url = f"{s3.url()}/x.zarr"
    with suppress(ZeroDivisionError), replacing_store(DataPath.at(url)):
        bigsvd.read(NEW).write(url)
        raise ZeroDivisionError
    np.testing.assert_array_equal(bigsvd.read(url).to_numpy(), NEW)


def test_two_writes_to_one_new_store_are_never_mixed(s3):
    def overlap():
        with replacing_store(DataPath.at(url)) as draft:
            bigsvd.read(NEW).write(url)
            (draft / "data/c/0/0").write(b"the first writer's chunk")

    url = f"{s3.url()}/x.zarr"
    with pytest.raises(BigSVDError, match="another process has disturbed"):
        overlap()
    assert not s3.fs.exists(f"{url}/zarr.json")
