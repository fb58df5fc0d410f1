import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import bigsvd
from bigsvd.errors import InputError

BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "2 3 3\n2 1 4\n1 3 0.5\n2 1 1\n"


@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_a_shuffled_file_larger_than_the_budget_matches_scipy(symmetry, tmp_path):
    rng = np.random.default_rng(0)
    rows, columns = np.sort(rng.integers(0, 300, (2, 20_000)), 0)[::-1]
    entries = sp.coo_array((rng.integers(1, 9, 20_000), (rows, columns)), (310, 310))
    scipy.io.mmwrite(path := tmp_path / "x.mtx", entries, symmetry=symmetry)
    cells = np.asarray(bigsvd.read(bigsvd.read(path, memory="400kB"), memory="50MB"))
    np.testing.assert_array_equal(cells, scipy.io.mmread(path, spmatrix=False).toarray())


@pytest.mark.parametrize(
    "text",
    [CLEAN.rstrip(), CLEAN + "\n \n", CLEAN.replace("\n", "\n\n"), CLEAN.replace("\n", "\r\n")],
)
def test_blank_lines_and_line_ends_do_not_matter(text, tmp_path):
    (tmp_path / "x.mtx").write_bytes(text.encode())
    assert bigsvd.read(tmp_path / "x.mtx").to_numpy().tolist() == [[0, 0, 0.5], [5, 0, 0]]


def test_a_file_with_no_entries_is_all_zero(tmp_path):
    (tmp_path / "x.mtx").write_text(BANNER + "2 1 0\n\n")
    assert bigsvd.read(tmp_path / "x.mtx").to_numpy().tolist() == [[0], [0]]


def test_a_faulty_entry_is_quoted(tmp_path):
    (tmp_path / "x.mtx").write_text(CLEAN.replace("1 3 0.5", "\n1 7 0.5"))
    with pytest.raises(InputError, match=r"x\.mtx.*'1 7 0\.5'.*out of bounds"):
        bigsvd.read(tmp_path / "x.mtx")
