"""Flattening, stacking and choosing, against NumPy's own indexing."""

import numpy as np
import pytest
import scipy.sparse as sp

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.flattened import Flattened, InMemory, edges_of_chunks
from bigsvd.blocks.memory import DenseSource, SparseSource
from bigsvd.blocks.select import Selected
from bigsvd.blocks.stack import Stacked


def assert_reads_as(source, expected, rng):
    assert source.shape == expected.shape
    for _ in range(5):
        block = tuple(slice(*np.sort(rng.choice(n + 1, 2, False)).tolist()) for n in source.shape)
        np.testing.assert_array_equal(dense(source.read(*block)), expected[block])


@pytest.mark.parametrize("seed", range(30))
def test_any_dimensions_flatten_into_rows(seed):
    rng = np.random.default_rng(seed)
    cube = rng.random(rng.integers(1, 6, rng.integers(2, 5)))
    order, count = rng.permutation(cube.ndim).tolist(), rng.integers(1, cube.ndim)
    source = Flattened(InMemory(cube), order[:count])
    expected = cube.transpose(order[:count] + sorted(order[count:])).reshape(source.shape)
    assert_reads_as(source, expected, rng)


def test_edges_of_a_flattened_axis_split_no_chunk():
    array = InMemory(np.zeros((2, 2, 5, 3)))
    array.chunk_edges = edges_of_chunks(array.shape, (1, 1, 2, 2))
    assert Flattened(array).layout.column_edges.tolist() == [0, 6, 12, 15, 21, 27, 30]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_any_rows_and_columns_of_a_stack(seed, sparse, monkeypatch):
    monkeypatch.setattr("bigsvd.blocks.select._PIECE_BYTES", 200)
    rng = np.random.default_rng(seed)
    cells = rng.random((40, 6)) * (rng.random((40, 6)) < 0.5)
    parts = np.split(cells, np.sort(rng.integers(0, 41, 3)))
    stack = Stacked([SparseSource(sp.csr_array(x)) if sparse else DenseSource(x) for x in parts])
    rows, columns = rng.permutation(40)[: rng.integers(1, 40)], rng.permutation(6)[:4]
    assert_reads_as(stack, cells, rng)
    assert_reads_as(Selected(stack, rows, columns), cells[rows][:, columns], rng)
