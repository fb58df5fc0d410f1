"""Real peak memory, measured in a fresh process, against the budget and the planner's figure."""

import json
import subprocess
import sys

import numpy as np
import pytest
import zarr
from scipy import sparse

import bigsvd
from bigsvd.decompose.fitting import plan_fit
from bigsvd.execution.context import budget_for, using
from bigsvd.options.fitting import FitOptions
from bigsvd.options.running import RunOptions
from tests.known import ROOT, hilbert

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")


def measure(verb, store, **options):
    command = [sys.executable, "-m", "tests.execution.peak", verb, str(store), json.dumps(options)]
    real, predicted, *_ = subprocess.check_output(command, cwd=ROOT, text=True).split()
    return int(real), int(predicted)


def decaying(m, n):
    random = np.random.default_rng(0)
    return random.standard_normal((m, n), np.float32) / np.arange(1, n + 1, dtype=np.float32)


@pytest.fixture(scope="module")
def tall(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "tall.zarr"
    zarr.create_array(path, data=decaying(250_000, 200), chunks=(25_000, 200))
    return path


@pytest.mark.parametrize("method", ["gram", "krylov", "tsqr", "compressed"])
def test_each_method_stays_in_its_budget_and_near_its_prediction(tall, method):
    real, predicted = measure("pca", tall, rank=5, method=method, memory="160MB", workers=2)
    assert real <= 160e6
    assert predicted == pytest.approx(real, rel=0.3)


def test_a_large_sparse_fit_has_room_for_its_compiler(tmp_path):
    rows, each, n = 250_000, 100, 5000
    columns = np.arange(each, dtype="i4") * (n // each) + np.arange(rows, dtype="i4")[:, None] % 50
    heights = 1 / (1 + np.arange(rows, dtype="f4") % 50)
    parts = (heights.repeat(each), columns.ravel(), np.arange(rows + 1, dtype="i4") * each)
    bigsvd.read(sparse.csr_array(parts, (rows, n))).write(store := tmp_path / "x.zarr")
    options = {"rank": 20, "memory": "450MB", "workers": 2}
    with using(RunOptions(memory="450MB", workers=2)):
        plan = plan_fit(bigsvd.read(store), FitOptions(rank=20), center=False, budget=budget_for())
    assert plan.compiled
    assert plan.schedule.keep > 8 * rows * each  # All of it is cached, so it is decoded once.
    real, predicted = measure("svd", store, **options)
    assert real <= predicted <= 450e6
    # The rows are 50 patterns with no column in common, each repeated 5,000 times.
    expected = np.sqrt(each * rows / 50) / np.arange(1, 21)
    assert bigsvd.svd(store, **options).singular_values == pytest.approx(expected, rel=1e-4)


def test_imputation_stays_in_its_budget(tmp_path):
    x = decaying(1_200_000, 30)
    x[np.random.default_rng(0).random(x.shape, np.float32) < 0.05] = np.nan
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(50_000, 30))
    assert measure("impute", tmp_path / "x.zarr", memory="120MB", workers=2)[0] <= 120e6 < x.nbytes


def test_memory_does_not_grow_with_the_rows(tmp_path):
    peaks = []
    for rows in (4000, 16000):
        zarr.create_array(tmp_path / f"{rows}.zarr", data=hilbert(rows, 200), chunks=(200, 200))
        peaks.append(measure("svd", tmp_path / f"{rows}.zarr", rank=2, memory="6MB", workers=2)[0])
    assert max(peaks) <= 6e6
    assert peaks[1] <= peaks[0] + 1e6
