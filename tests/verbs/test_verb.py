import pickle

import numpy as np
import pytest

import bigsvd
from bigsvd.errors import ParameterError
from bigsvd.execution.context import budget_for
from bigsvd.verbs import VERBS
from bigsvd.verbs.plans import Call


def test_an_argument_given_twice_is_refused():
    with pytest.raises(ParameterError, match="'input' both by position and by name"):
        bigsvd.pca(np.eye(3), input=np.eye(4))


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_is_pickled_by_name(name):
    verb = getattr(bigsvd, name)
    assert pickle.loads(pickle.dumps(verb)) is verb


def test_the_budget_is_no_parameter_of_a_caller():
    with pytest.raises(ParameterError, match="pca has no parameter 'budget'"):
        bigsvd.pca(np.eye(3), budget=1)


@pytest.mark.parametrize(
    ("name", "arguments", "rank", "shape", "cells"),
    [
        ("read", {}, None, (50, 8), 400),
        ("generate", {"rows": 20, "columns": 5, "dtype": "float64"}, None, (20, 5), 100),
        ("pca", {"rank": 2}, None, None, 2 * 8),
        ("compress", {"rank": 2}, None, None, 2 * (50 + 8)),
        ("impute", {}, None, (50, 8), 400),
        ("transform", {}, 3, (50, 3), 150),
        ("reconstruct", {}, 3, (50, 8), 400),
    ],
)
def test_a_verb_plans_the_shape_and_the_size_of_its_result(name, arguments, rank, shape, cells):
    call = Call(name, bigsvd.read(np.ones((50, 8))), arguments, budget_for(), rank=rank)
    plan = VERBS[name].plan(call)
    assert (plan.shape, plan.disk) == (shape, 8 * cells)
