"""The axis and the staging of a sweep follow from the chunks and the budget."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bigsvd.blocks.flattened import Flattened, InMemory, edges_of_chunks
from bigsvd.blocks.source import Layout, Source, regular_edges
from bigsvd.execution.budget import Budget
from bigsvd.execution.orientation import candidates, orient
from bigsvd.options.running import RunOptions

M, N = 100_000, 1000
SMALL, LARGE = Budget(10**8, 2), Budget(10**11, 2)
ROW_CHUNKS, COLUMN_CHUNKS = (100, N), (M, 1)


class Chunked(Source):
    """400 MB that cannot be read."""

    def __init__(self, chunks, nnz=None):
        edges = map(regular_edges, (M, N), chunks)
        self.layout = Layout((M, N), np.dtype("f4"), *edges, nnz=nnz)

    def read(self, rows, columns):
        raise AssertionError("choosing read data")


@pytest.mark.parametrize(
    ("chunks", "budget", "need", "by_columns", "staged"),
    [
        (ROW_CHUNKS, SMALL, "rows", False, False),
        (ROW_CHUNKS, SMALL, "columns", True, True),
        (ROW_CHUNKS, SMALL, "prefer rows", False, False),
        (ROW_CHUNKS, SMALL, "either", False, False),
        (COLUMN_CHUNKS, SMALL, "rows", False, True),
        (COLUMN_CHUNKS, LARGE, "rows", False, False),
        (COLUMN_CHUNKS, SMALL, "columns", True, False),
        (COLUMN_CHUNKS, SMALL, "prefer rows", True, False),
        (COLUMN_CHUNKS, LARGE, "either", True, False),
        ((M, N), SMALL, "rows", False, False),
    ],
)
def test_heavy_bands_are_avoided_where_the_other_axis_is_lighter(
    chunks, budget, need, by_columns, staged
):
    chosen = orient(Chunked(chunks), budget, need)
    assert (chosen.by_columns, chosen.staged) == (by_columns, staged)
    assert chosen.disk == (4 * M * N if staged else 0)
    assert chosen.planned.shape == ((N, M) if by_columns else (M, N))


def test_a_kernel_that_needs_many_copies_stages_lighter_bands():
    source, budget = Chunked(COLUMN_CHUNKS), Budget(5 * 10**9, 2)
    assert not orient(source, budget, "rows").staged
    assert orient(source, budget, "rows", copies=20).staged


def test_sparse_data_is_never_staged():
    source = Chunked(COLUMN_CHUNKS, nnz=M * N // 2)
    assert not orient(source, SMALL, "rows").staged
    assert not any(x.staged for x in candidates(source, SMALL))


def test_a_copy_is_a_candidate_only_where_bands_are_few():
    found = {(x.by_columns, x.staged) for x in candidates(Chunked(COLUMN_CHUNKS), SMALL)}
    assert found == {(False, False), (False, True), (True, False)}


def test_a_staged_copy_holds_the_same_cells_and_leaves_no_file(tmp_path):
    array = InMemory(np.random.default_rng(0).random((2000, 100)))
    array.chunk_edges = edges_of_chunks(array.shape, (2000, 2))
    budget = Budget(10**7, 1, options=RunOptions(scratch=tmp_path))
    chosen = orient(Flattened(array), budget, "rows")
    assert chosen.staged
    assert_array_equal(chosen.open(budget).read(slice(5, 9), slice(1, 4)), array.values[5:9, 1:4])
    assert not list(tmp_path.iterdir())
