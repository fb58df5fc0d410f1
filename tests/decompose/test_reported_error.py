"""The reported error is never under the true one, on matrices that are hard to judge."""

import numpy as np
import pytest
import scipy.sparse as sp

import bigsvd
from benchmarks.honesty import METHODS, trial


@pytest.mark.parametrize("method", ["krylov", "sparse krylov", "compressed"])
@pytest.mark.parametrize("seed", [2, 5, 9, 10, 11, 87, 99, 117, 129, 154, 190, 465, 1083])
def test_the_true_error_is_within_tol_and_the_estimate(seed, method):
    true, reported, tol = trial(seed, method)
    assert true <= min(tol, reported)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("family", "seed"), [("ties", 4), ("ties", 17), ("outliers", 0), ("outliers", 3)]
)
def test_ties_and_outliers_do_not_flatter_the_estimate(family, seed, method):
    true, reported, tol = trial(seed, method, family)
    assert true <= min(tol, reported)


def check(values, rank, dense=False, **options):
    """A diagonal matrix has its entries as its singular values."""
    x = sp.diags_array(values).tocsr()
    model = bigsvd.svd(x.toarray() if dense else x, rank=rank, **options)
    true = abs(model.singular_values / values[:rank] - 1).max()
    assert true <= model.diagnostics.error <= 1e-4
    return model


@pytest.mark.parametrize("method", ["gram", "tsqr", "krylov", "compressed"])
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("rank", [20, 33, 34, 36])
def test_exact_ties_across_and_at_the_edge_of_the_rank(rank, dense, method):
    values = np.r_[7, 6, 5.5, np.full(30, 5.0), 4.9 * 0.97 ** np.arange(267)]
    check(values, rank, dense, method=method)


def test_ties_are_found_in_a_spectrum_that_needs_restarts():
    check(np.r_[np.full(30, 5.0), np.linspace(4.9, 0, 2970)], 32)


def test_a_block_that_widens_for_ties_leaves_room_to_converge():
    values = np.repeat([5, 4.9, 4.8, 0], [100, 16, 8, 876]).astype("f4")
    assert check(values, 110, method="krylov").diagnostics.passes < 100
