from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import bigsvd
from bigsvd.errors import BudgetError, InputError
from tests.io.samples import CELLS, save_matlab_73

SAVERS = {
    "7": lambda path, variables: scipy.io.savemat(path, variables, do_compression=True),
    "6": scipy.io.savemat,
    "7.3": save_matlab_73,
}
FROM_MATLAB = Path(scipy.io.matlab.__file__).parent / "tests/data"


@pytest.fixture(params=SAVERS)
def saved(request, tmp_path):
    def save(**variables):
        SAVERS[request.param](tmp_path / "a.mat", variables)
        return tmp_path / "a.mat"

    return save


def test_the_one_matrix_is_found_among_scalars_vectors_and_text(saved):
    path = saved(n=np.ones((1, 1)), y=CELLS[:, :1], note="ab", x=CELLS.reshape(60, 3, 4))
    np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), CELLS)
    np.testing.assert_array_equal(bigsvd.read(path, variable="y").to_numpy(), CELLS[:, :1])


def test_several_matrices_need_a_choice_and_may_lie_in_a_struct(saved):
    path = saved(Problem={"A": sp.csc_array(CELLS)}, x=CELLS.astype("f4"))
    with pytest.raises(InputError, match=r"variable=: .*Problem/A"):
        bigsvd.read(path)
    assert bigsvd.read(path, variable="x").dtype == np.float32
    sparse = bigsvd.read(path, variable="Problem.A", absent="missing")
    np.testing.assert_array_equal(sparse.to_numpy(), np.where(CELLS, CELLS, np.nan))


def test_complex_numbers_are_refused(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": CELLS + 1j})
    with pytest.raises(InputError, match="complex"):
        bigsvd.read(tmp_path / "a.mat")


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"field": x}])
def test_a_variable_that_unpacks_to_more_than_the_budget_is_refused(wrap, tmp_path):
    SAVERS["7"](tmp_path / "a.mat", {"big": wrap(np.zeros((2000, 1000))), "small": CELLS})
    assert bigsvd.read(tmp_path / "a.mat", variable="small", memory="10MB").shape == CELLS.shape
    with pytest.raises(BudgetError):
        bigsvd.read(tmp_path / "a.mat", variable="big", memory="10MB")


@pytest.mark.parametrize("kind", ["matrix", "3dmatrix", "sparse", "double"])
def test_files_that_matlab_itself_wrote_agree_with_scipy(kind):
    if not (paths := list(FROM_MATLAB.glob(f"test{kind}_*.mat"))):
        pytest.skip("this SciPy has no test data")
    for path in paths:
        cells = scipy.io.loadmat(path)[f"test{kind}"]
        cells = cells.toarray() if sp.issparse(cells) else cells
        np.testing.assert_array_equal(bigsvd.read(path).to_numpy(), cells.reshape(len(cells), -1))
        assert bigsvd.read(path).dtype == np.float64
    if kind == "double":
        pytest.importorskip("h5py")
        as_hdf5 = bigsvd.read(FROM_MATLAB / "testhdf5_7.4_GLNX86.mat")
        np.testing.assert_array_equal(as_hdf5.to_numpy(), cells)
