"""Two runs at once, as on nodes whose locks are their own, or after a lease has run out."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import product
from queue import Queue
from types import SimpleNamespace

import numpy as np
import pytest

import bigsvd
from bigsvd.errors import BigSVDError, LockedError
from bigsvd.paths import DataPath
from bigsvd.workflow.output.bucket import Bucket
from bigsvd.workflow.output.disk import Disk
from tests.workflow.project import rows, singular_values

RACING = """
    output: out
    keep: 2
    stages:
      model: {use: pca, input: x.npy, rank: 2}
      last: {use: "pause:pause", input: x.npy, who: nobody}
"""
PAUSE = """
    def pause(x, who):
        import signals
        if who != "nobody":
            signals.paused.put(who)
            if signals.orders[who].get(timeout=60) == "fail":
                raise ValueError
        return x
"""


@pytest.fixture(params=["disk", "s3"])
def race(request, project, monkeypatch):
    """``start(who)`` runs the pipeline up to its last stage, and ``end`` lets that go on."""
    signals = SimpleNamespace(paused=Queue(), orders={"A": Queue(), "B": Queue()})
    monkeypatch.setitem(sys.modules, "signals", signals)
    for store in (Disk, Bucket):
        monkeypatch.setattr(store, "lock", lambda self: nullcontext())
    monkeypatch.setattr(Bucket, "_held", lambda *_: True)
    url = project.out if request.param == "disk" else request.getfixturevalue("s3").url()
    project.write(RACING.replace("output: out", f"output: {url}")).write(PAUSE, "pause.py").run()
    runs = {}

    def start(who, rank=3):
        runs[who] = pool.submit(project.run, params={"last.who": who, "model.rank": rank})
        assert signals.paused.get(timeout=60) == who

    def end(who, order="go on"):
        signals.orders[who].put(order)
        return runs[who].exception()

    def published_rank():
        model = bigsvd.load(f"{url}/latest/model.zarr")
        np.testing.assert_allclose(model.singular_values, singular_values(rows(0), model.rank))
        np.testing.assert_array_equal(bigsvd.read(f"{url}/latest/last.zarr").to_numpy(), rows(0))
        return model.rank

    with ThreadPoolExecutor(2) as pool:
        yield SimpleNamespace(start=start, end=end, published_rank=published_rank, url=url)


@pytest.mark.parametrize(
    ("race", "starts", "order"),
    [
        *product(["disk"], ["AB", "BA"], ["fail", "go on"]),
        ("s3", "AB", "fail"),
        ("s3", "BA", "go on"),
    ],
    indirect=["race"],
)
def test_the_run_that_loses_leaves_what_the_other_published(race, project, starts, order):
    for who in starts:
        race.start(who, rank=3 if who == "A" else 4)
    assert race.end("A") is None
    assert isinstance(race.end("B", order), BigSVDError if order == "fail" else LockedError)
    assert race.published_rank() == 3
    assert project.cli("rollback").exit_code == 0
    assert race.published_rank() == 2


def test_a_failed_run_leaves_what_the_other_is_still_making(race):
    race.start("A")
    race.start("B", rank=4)
    assert race.end("B", "fail")
    assert race.end("A") is None
    assert race.published_rank() == 3


def test_a_run_that_has_lost_a_result_does_not_publish(race):
    race.start("A")
    generations = DataPath.at(race.url) / "generations"
    (generations / max(generations.children()) / "model.zarr").remove()
    assert "model was changed during the run" in str(race.end("A"))
    assert race.published_rank() == 2
