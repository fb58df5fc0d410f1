from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

import bigsvd
from bigsvd.blocks import compiled
from bigsvd.blocks.arithmetic import sparse_moments, times, times_block


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("width", [1, 16, 37])
def test_compiled_products_are_those_of_the_dense_block(dtype, layout, width):
    random = np.random.default_rng(width)
    block = sparse.random_array((90, 70), density=0.03, format=layout, dtype=dtype, rng=random)
    left, right = (random.standard_normal((size, width), dtype) for size in block.shape)
    close = {"atol": 100 * np.finfo(dtype).eps, "rtol": 0, "strict": True}
    np.testing.assert_allclose(times(block, right, True), block.toarray() @ right, **close)
    np.testing.assert_allclose(times_block(left, block, True), left.T @ block.toarray(), **close)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_float32_entries_are_widened_for_float64_vectors(layout):
    block = sparse.random_array((90, 70), density=0.3, format=layout, dtype="f4", rng=0)
    right = np.random.default_rng(0).standard_normal((70, 16))
    expected = block.toarray().astype(float) @ right
    np.testing.assert_allclose(times(block, right, True), expected, atol=1e-13, strict=True)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_sparse_moments_are_those_of_the_dense_block(layout, monkeypatch):
    monkeypatch.setattr("bigsvd.blocks.arithmetic.ENTRIES_AT_ONCE", 50)
    x = sparse.random_array((90, 70), density=0.1, dtype="f4", rng=0).toarray()
    x[:, [0, 69, *range(20, 40)]] = 0
    mean, squares = sparse_moments(sparse.coo_array(x).asformat(layout))
    np.testing.assert_allclose(mean, x.mean(axis=0, dtype=float), rtol=1e-13)
    np.testing.assert_allclose(squares, 90 * x.var(axis=0, dtype=float), rtol=1e-13)


def test_a_compiled_gram_matrix_gives_lapacks_singular_values(monkeypatch):
    monkeypatch.setattr("bigsvd.execution.timings.COMPILER_SECONDS", -1)
    monkeypatch.setattr("bigsvd.blocks.compiled.gram_of", spy := Mock(wraps=compiled.gram_of))
    x = sparse.random_array((900, 70), density=0.1, format="csc", dtype="f4", rng=0)
    centred = x.toarray() - x.toarray().mean(axis=0, dtype=float)
    values = bigsvd.pca(x, method="gram").singular_values
    np.testing.assert_allclose(values, np.linalg.svd(centred, compute_uv=False), rtol=1e-12)
    assert spy.called
