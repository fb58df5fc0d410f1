import pytest

from bigsvd.errors import InputError
from bigsvd.io.tables.labels import read_labels


@pytest.mark.parametrize(
    ("text", "table"),
    [
        ("site,zip\nOslo,007\n,\n\nLima,012\n", {"site": ["Oslo", "Lima"], "zip": ["007", "012"]}),
        ("site\nOslo\n\nNew York\n#2\nsite\n", {"site": ["Oslo", "New York", "#2", "site"]}),
        ('site, n\n"a, b", 1\n# a note\nc, 2\n', {"site": ["a, b", "c"], "n": [1, 2]}),
        ("site,n\n", {"site": [], "n": []}),
    ],
)
def test_every_row_of_the_right_width_is_kept(text, table, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert read_labels(tmp_path / "t.csv").to_dict("list") == table


def test_a_row_of_the_wrong_width_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("site,n\na,1\nb,2\nc,3,4\n")
    with pytest.raises(InputError, match=r"line 4 .* has 3 cells"):
        read_labels(tmp_path / "t.csv")
