"""Batches leave a model's sums as if they had never been there."""

import numpy as np
import pytest

import bigsvd
from bigsvd.decompose import sums
from bigsvd.execution.context import budget_for


def sums_of(model, batch):
    stored = sums.encoded(sums.sums_of(model, bigsvd.read(batch).data, budget_for()), model, 0)
    return sums.decoded(stored, model)[0]


@pytest.mark.parametrize("verb", [bigsvd.pca, bigsvd.svd])
@pytest.mark.parametrize("height", [3, 20])
def test_a_window_that_slides_far_past_a_wild_batch_builds_up_no_rounding(verb, height):
    random, width = np.random.default_rng(0), 20
    batches = [1000 + random.normal(size=(height, 5)) for _ in range(250)]
    batches[30][0, 0] = 1e12
    model = verb(np.vstack(batches[:width]), rank=2, method="gram")
    each, total, afresh = [sums_of(model, x) for x in batches], model.moments, 0
    for new in range(width, len(batches)):
        if (total := sums.without(total, each[new - width].moments)) is None:
            total, afresh = sums.total_of(model, each[new - width + 1 : new]).moments, afresh + 1
        total = each[new].moments + total
        x = np.vstack(batches[new - width + 1 : new + 1])
        np.testing.assert_allclose(total.mean, x.mean(axis=0), rtol=1e-13, atol=1e-4 * (new < 52))
        x = x - x.mean(axis=0) * model.centered
        sizes = np.linalg.norm(x, axis=0)
        assert abs((total.scatter - x.T @ x) / sizes / sizes[:, None]).max() < 1e-12
    assert 1 <= afresh < 12


def test_sums_are_refused_by_a_model_of_other_columns():
    x = np.random.default_rng(0).normal(size=(30, 4))
    model = bigsvd.pca(x, rank=2)
    stored = sums.encoded(sums.sums_of(model, bigsvd.read(x).data, budget_for()), model, 30)
    assert sums.decoded(stored, bigsvd.pca(x[:, :3], rank=2)) is None
