import numpy as np
import pytest

import bigsvd
from bigsvd.errors import ParameterError


def test_an_argument_given_twice_is_refused():
    with pytest.raises(ParameterError, match="'input' both by position and by name"):
        bigsvd.pca(np.eye(3), input=np.eye(4))
