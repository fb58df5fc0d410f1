"""What must not depend on where, or how often, a job has run."""

import numpy as np
from numpy.testing import assert_allclose

import bigsvd
from bigsvd.execution.checkpoint import checkpointing
from tests.known import SLOW_DECAY


def test_two_fits_in_one_job_each_resume_from_their_own_state(tmp_path):
    passes = []
    for _ in range(2):
        with checkpointing(tmp_path):
            models = [
                bigsvd.svd(x, rank=3, method="krylov", tol=1e-12)
                for x in (SLOW_DECAY, SLOW_DECAY / 2)
            ]
        for model, first in zip(models, (1, 0.5), strict=True):
            assert_allclose(model.singular_values, first / np.sqrt([1, 2, 3]), rtol=1e-4)
        passes.append(sum(model.diagnostics.passes for model in models))
    assert passes[1] < passes[0]


def test_a_sampled_imputation_is_the_same_on_any_number_of_threads():
    random = np.random.default_rng(0)
    x = random.standard_normal((100_000, 3)) @ random.standard_normal((3, 12))
    x = np.where(random.random(x.shape) < 0.1, np.nan, x + random.standard_normal(x.shape))
    one, three = (bigsvd.impute(x, workers=n).filled.to_numpy() for n in (1, 3))
    assert_allclose(one, three, atol=1e-9)
