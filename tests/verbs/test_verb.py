import pickle

import numpy as np
import pytest

import bigsvd
from bigsvd.errors import ParameterError
from bigsvd.verbs import VERBS


def test_an_argument_given_twice_is_refused():
    with pytest.raises(ParameterError, match="'input' both by position and by name"):
        bigsvd.pca(np.eye(3), input=np.eye(4))


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_is_pickled_by_name(name):
    verb = getattr(bigsvd, name)
    assert pickle.loads(pickle.dumps(verb)) is verb
