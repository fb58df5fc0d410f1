import numpy as np
import pytest
from scipy import sparse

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
