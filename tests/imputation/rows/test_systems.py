import numpy as np
import pytest
from numpy.testing import assert_allclose

from bigsvd.imputation.rows import systems
from bigsvd.imputation.rows.gaussian import Gaussian


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("count", "k"), [(1, 1), (5, 3), (9000, 1), (400, 7), (30, 21), (250, 29), (500, 37), (1, 90)]
)
def test_every_way_of_solving_agrees_with_lapack(count, k, order):
    random = np.random.default_rng(0)
    roots, right = random.normal(size=(count, k, k + 3)), random.normal(size=(count, k))
    a = roots @ roots.mT
    assert_allclose(systems.inverses(a.copy(order)), np.linalg.inv(a), atol=1e-8)
    found = systems.solutions(a.copy(order), right)
    assert_allclose(found, np.linalg.solve(a, right[..., None])[..., 0], atol=1e-8)
    assert_allclose(systems.unpacked(systems.packed(a.copy(order)), k), a)


def test_an_indefinite_system_is_still_inverted():
    a = np.tile(np.diag([-1.0, *range(1, 40)]), (20, 1, 1))
    assert_allclose(systems.inverses(a.copy()), np.linalg.inv(a))


def test_a_normal_conditions_rows_with_any_number_of_gaps():
    random, n = np.random.default_rng(0), 30
    root, mean = random.normal(size=(n, n + 5)), random.normal(size=n)
    covariance, x = root @ root.T, random.normal(size=(1500, n))
    gaps = random.random(x.shape) < random.choice([0, 0.1, 0.5, 0.9, 1], (len(x), 1))
    filled, variance, covariances = x - mean, np.zeros(x.shape), np.zeros((n, n))
    for row, row_variance, gap in zip(filled, variance, gaps, strict=True):
        slopes = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap])
        left = covariance[gap][:, gap] - covariance[gap][:, ~gap] @ slopes
        row[gap], row_variance[gap] = row[~gap] @ slopes, left.diagonal()
        covariances[np.ix_(gap, gap)] += left * (not gap.all())
    model, gappy = Gaussian(mean, np.linalg.inv(covariance)), np.where(gaps, np.nan, x)
    assert_allclose(model.expected(gappy)[gaps], (filled + mean)[gaps], atol=1e-9)
    assert_allclose(model.variance(gappy)[gaps], variance[gaps])
    scatter = model.expected_scatter(gappy)
    assert_allclose(scatter[:n, :n], filled.T @ filled + covariances, atol=1e-7)
    assert_allclose(scatter[n], [*filled.sum(axis=0), (~gaps.all(axis=1)).sum()], atol=1e-8)
