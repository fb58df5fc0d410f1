from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

import bigsvd
from bigsvd.blocks import compiled
from bigsvd.blocks.arithmetic import times, times_block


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


def test_a_compiled_gram_matrix_gives_lapacks_singular_values(monkeypatch):
    monkeypatch.setattr("bigsvd.execution.timings.COMPILER_SECONDS", -1)
    monkeypatch.setattr("bigsvd.blocks.compiled.gram_of", spy := Mock(wraps=compiled.gram_of))
    x = sparse.random_array((900, 70), density=0.1, format="csc", dtype="f4", rng=0)
    centred = x.toarray() - x.toarray().mean(axis=0, dtype=float)
    values = bigsvd.pca(x, method="gram").singular_values
    np.testing.assert_allclose(values, np.linalg.svd(centred, compute_uv=False), rtol=1e-12)
    assert spy.called
