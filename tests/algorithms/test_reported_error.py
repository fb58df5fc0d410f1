"""The reported error does not flatter, on spectra that are hard to judge."""

import pytest

from benchmarks.honesty import trial


@pytest.mark.parametrize("method", ["krylov", "sparse krylov", "compressed"])
@pytest.mark.parametrize("seed", [2, 5, 9, 10, 11, 87, 99, 117, 129, 154, 190, 465, 1083])
def test_the_true_error_is_within_tol_and_twice_the_estimate(seed, method):
    true, reported, tol = trial(seed, method)
    assert true <= min(tol, 2 * reported)
