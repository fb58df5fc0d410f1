"""Small dtypes stay as they are stored in sweeps, caches and copies, and give the same answers."""

import numpy as np
import pytest
import zarr

import bigsvd
from bigsvd.blocks import arithmetic, narrow
from bigsvd.blocks.memory import as_floats
from bigsvd.blocks.packed import Packed, pack
from bigsvd.blocks.views import transposed
from bigsvd.decompose.fitting import plan_fit
from bigsvd.execution.budget import Budget
from bigsvd.execution.cache import caching
from bigsvd.execution.orientation import Orientation
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.options.fitting import FitOptions
from bigsvd.verbs.plans import Call, plan_one_sweep

BUDGET = Budget(10**8, 2)


def store(path, dtype, shape, chunks):
    random = np.random.default_rng(0)
    x = random.standard_normal((shape[0], 3)) * [9, 6, 3] @ random.standard_normal((3, shape[1]))
    x = (x + random.standard_normal(shape) + 50).clip(1, 120).astype(dtype)
    x[random.random(shape) < 0.02] = 0
    zarr.create_array(path, data=x, chunks=chunks)
    return x


@pytest.mark.parametrize(
    ("dtype", "shape", "chunks", "method"),
    [
        ("i1", (40, 900), (40, 300), "krylov"),
        ("u1", (40, 900), (8, 900), "gram"),
        ("i2", (900, 40), (300, 40), "krylov"),
        (">i2", (900, 40), (300, 20), "tsqr"),
        ("f2", (900, 40), (900, 8), "compressed"),
    ],
)
def test_strips_of_chosen_cells_give_lapacks_answer(
    tmp_path, monkeypatch, dtype, shape, chunks, method
):
    monkeypatch.setattr(arithmetic, "WIDENED_BYTES", 1000)
    x = store(path := tmp_path / "x.zarr", dtype, shape, chunks).astype(float)[::2, 3:]
    x = np.where(x, x, np.nan)
    x = np.log1p(np.where(np.isnan(x), np.nanmean(x, axis=0), x))
    x = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    matrix = bigsvd.read(path, missing=0, where="::2", columns="3:")
    model = bigsvd.pca(matrix, rank=2, gaps="mean", log1p=True, scale=True, method=method)
    assert model.singular_values == pytest.approx(np.linalg.svdvals(x)[:2], rel=1e-4)
    np.testing.assert_allclose(model.transform(matrix), x @ model.components.T, atol=1e-3)


def test_a_copy_and_a_cache_take_one_byte_for_each_int8_cell(tmp_path):
    x = store(tmp_path / "x.zarr", "i1", (60, 500), (60, 100))
    source = bigsvd.read([tmp_path / "x.zarr", x[:5]]).data.source
    staged = Orientation(source, staged=True)
    assert staged.disk == 65 * 500
    copy = staged.open(BUDGET)
    assert copy.layout.row_edges is None
    np.testing.assert_array_equal(copy.read(slice(58, 62), slice(9, 20)), x[[58, 59, 0, 1], 9:20])
    schedule = plan_sweep(narrow.in_strips(transposed(source)), Cost(passes=3), BUDGET)
    with caching(transposed(source), schedule) as cached:
        np.testing.assert_array_equal(cached.read(slice(0, 500), slice(0, 60)), x.T)
        assert cached.stored.cache.used == x.nbytes < schedule.keep < 2 * x.nbytes


def test_a_wide_int8_store_is_swept_in_place_within_a_budget_that_its_floats_would_break(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(5000, 200_000), chunks=(5000, 10_000), dtype="i1")
    (tmp_path / "x.zarr/c/0").mkdir(parents=True)
    (tmp_path / "x.zarr/c/0/0").write_bytes(bytes(20_000))  # A plan reads no chunk.
    matrix, budget = bigsvd.read(tmp_path / "x.zarr", missing=-1), Budget(4 * 10**8, 2)
    plan = plan_fit(matrix, FitOptions(rank=10, gaps="mean", scale="binomial"), True, budget)
    assert (plan.orientation.disk, plan.schedule.threads) == (0, 2)
    assert plan_one_sweep(Call("scores", matrix, {}, budget), 10).memory < budget.memory


@pytest.mark.parametrize("size", [1, 7, 64, 517])
def test_packed_cells_have_the_values_and_moments_of_their_codes(size):
    random = np.random.default_rng(size)
    codes, table = random.integers(0, 4, (70, size)), random.standard_normal((70, 4))
    table[::2, 1], codes[:, 0], codes[::2, -1] = np.nan, 0, 1
    values, block = np.take_along_axis(table, codes, 1), Packed(pack(codes), size, table, False)
    np.testing.assert_array_equal(block.T.toarray(), values.T)
    counts, mean, squares = block.line_moments()
    np.testing.assert_array_equal(counts, np.isfinite(values).sum(axis=1))
    np.testing.assert_allclose(mean * counts, np.nansum(values, axis=1), atol=1e-9)
    np.testing.assert_allclose(squares, np.nansum((values - mean[:, None]) ** 2, axis=1), atol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_every_float16_widens_as_numpy_widens_it(order):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for values in (every, np.where(np.isfinite(every), every, np.float16(0))):
        values = np.tile(values, 3).reshape(-1, 384, order=order)
        widened = as_floats(values, np.dtype(np.float32))
        np.testing.assert_array_equal(widened, values.astype(np.float32))
        np.testing.assert_array_equal(np.signbit(widened), np.signbit(values))
