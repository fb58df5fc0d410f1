import gc

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import InputError

CLEAN = "town,rain,sun\nGabès,1.5,1200\nOslo,,30.25\nLima,-3,7\n"
VALUES = [[1.5, 1200], [np.nan, 30.25], [-3, 7]]
SPELLINGS = {
    "title": "Weather, by town\n\nUpdated,2024-01-01\n\n" + CLEAN,
    "padded title": "Weather,,\n,,\n" + CLEAN,
    "comments": "# made by hand, in 2024, twice\n" + CLEAN.replace("Oslo", "# note\nOslo"),
    "empty rows": CLEAN.replace("Oslo", "\n,,\nOslo") + ",,\n\n",
    "footnote": CLEAN + "\nSource: a friend\n",
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "blanks": CLEAN.replace(",,", ",NA,").replace(",", "   "),
    "spaces after commas": CLEAN.replace(",", ", "),
    "quotes after spaces": 'rain, sun, town\n1.5, 1200, "Gabès"\n, 30.25, "Oslo"\n-3, 7, "Lima"\n',
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "stars": CLEAN.replace(",,", ",***,"),
    "formatted": CLEAN.replace("1200", '"$1,200.00"').replace("-3", "(3)").replace("1.5", "150%"),
    "totals": CLEAN + "Total,-1.5,1237.25\n",
    "other minus signs": CLEAN.replace("-3", "−3"),
    "units": CLEAN.replace("Gabès", ",mm,-\nGabès"),
    "title as wide as the table": "Weather,by town,in,2024\n" + CLEAN,
    "padded line of details": "Updated,2024-01-01,\n" + CLEAN,
    "padded footnote": CLEAN + ",,\nSource: a friend,,\n",
    "padded comment": CLEAN.replace("Oslo", "# a note,,\nOslo"),
    "commented header": "# made by hand\n# " + CLEAN,
    "header with a hash": "#" + CLEAN,
    "rows end in two commas": CLEAN.replace("\n", ",,\n").replace("sun,,", "sun"),
    "header ends in two commas": CLEAN.replace("sun", "sun,,"),
    "all end in two commas": CLEAN.replace("\n", ",,\n") + ",,,,\n",
    "blank column": "".join(x.replace(",", ",,", 1) for x in CLEAN.splitlines(True)),
    "two colons": CLEAN.replace(",", "::"),
    "logger": '"TOA5","a","b"\n' + CLEAN.replace("Gabès", '"TS","mm","h"\n"","Tot","Avg"\nGabès'),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "all quoted": "".join('"' + x.replace(",", '","') + '"\n' for x in CLEAN.splitlines()),
    "dashes for units": CLEAN.replace("Gabès", "-,-,-\nGabès"),
    "header repeated": CLEAN.replace("Lima", "town,rain,sun\nLima"),
}


@pytest.fixture(params=["by columns", "by cells"])
def read(tmp_path, request, monkeypatch):
    if request.param == "by cells":  # as if every table were wide
        monkeypatch.setattr("bigsvd.io.tables.parsing._COLUMN_BYTES", 10**9)

    def read(text, saved_as="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(saved_as))
        return bigsvd.read(tmp_path / "t.csv", **options)

    return read


def assert_clean(matrix):
    np.testing.assert_array_equal(matrix.to_numpy(), VALUES)
    assert matrix.columns == ["rain", "sun"]
    assert matrix.labels.to_dict("list") == {"town": ["Gabès", "Oslo", "Lima"]}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_clean_files_result(spelling, read):
    assert_clean(read(SPELLINGS[spelling]))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings(encoding, read):
    assert_clean(read(CLEAN.replace("\n", "\r\n"), encoding))


def test_markers_of_gaps_can_be_named(read):
    assert_clean(read(CLEAN.replace(",,", ",-999.0,"), missing=-999))
    assert_clean(read(CLEAN.replace(",,", ",dry,"), missing="dry"))


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("1,2,3\n4,5,6\n7,8,9\n", None, 3),
        ("0.1,0.2,0.3\n0.5,0.1,0.9\n0.7,0.6,0.8\n", None, 3),
        ("5.1,3.5,setosa\n4.9,3,setosa\n6.3,3.3,virginica\n", None, 3),
        ("0,1\n0.5,0.1\n0.7,0.6\n", ["0", "1"], 2),
        ("country,2019,2020\nChad,5,4\nPeru,2,3\n", ["2019", "2020"], 2),
        ("sample,400.5,401,401.5\na,.3,.1,.2\nb,.5,.9,.1\n", ["400.5", "401", "401.5"], 2),
        (",0,1\n0,7,3\n1,2,9\n", ["0", "1"], 2),
        ('"a","b"\n"1",7,3\n"2",2,9\n', ["a", "b"], 2),
        ("# a b\n1 2\n3 4\n", ["a", "b"], 2),
        ("a\n1\n2\n", ["a"], 2),
        ("# rows: 2\n# columns: 3\n 1.5 2 1\n 3 7 2\n", None, 2),
        ("3 2\na 0.5 1\nb 0.1 2\nc 0.7 3\n", None, 3),
        ("site,a,b\nDegan,-,-\nx,1,2\ny,3,5\n", ["a", "b"], 3),
        ("x y\n1 1.0D+00\n2 4.5D-01\n", ["x", "y"], 2),
        (",1.5,2.75,4\n9.4,0,3,1\n9.5,7,1,2\n", ["1.5", "2.75", "4"], 2),
        ('"","index","x"\n"1",7,3\n"2",2,9\n', ["index", "x"], 2),
        ("a,b\n1,2\n,\n3,4\n", ["a", "b"], 3),
        ("a,b\n-,-\n1,2\n3,4\n", ["a", "b"], 3),
        (",,\n1.5,2,3\n4,5.5,1\n", None, 3),
        ("1.5,,,\n1,7,3,4.5\n4,5.5,1,2\n", None, 3),
        ("tag,a,b\n#x,1,2\n#y,,\n#z,3,5\n", ["a", "b"], 3),
        ("#x,1.5,2\n#y,7,1\n#z,3,5\n", None, 3),
        ("town,a\nOslo,1\n\nLima,\n", ["a"], 2),
        ("# drawn on that day\n1.5 2 3 4 5\n0.5 1 1 1 1\n", None, 2),
        ("# data for the year\n1.5 2 3 4\n0.5 1 1 1\n", None, 2),
        ("Results\n1.5 2\n0.5 1\n", None, 2),
        ("# 400,500,600\n1,2,3\n9,5,2\n", ["400", "500", "600"], 2),
        ("#400,500,600\n1,2,3\n9,5,2\n", ["400", "500", "600"], 2),
        ("#,a,b\n1,2,3\n2,5,2\n", ["a", "b"], 2),
        ("#YY MM T\n#yr yr C\n20 1 3.5\n21 5 2\n", ["YY", "MM", "T"], 2),
        (",,a,b\nx,y,1,2\nx,z,3,4\n", ["a", "b"], 2),
        ("a,,,d\n1,2,3,4\n9,1,5,2\n", ["a", "column 2", "column 3", "d"], 2),
        ("7738,7675,7690\n64.3,67.6,61.5\n62.6,68.5,65.4\n", ["7738", "7675", "7690"], 2),
        ("c,2019,2020\nChad,5,4\nc,2019,2020\nPeru,2,3\n", ["2019", "2020"], 2),
        ("time,sst\nUTC,degree_C\n2020-01-01,3\n2020-01-02,4\n", ["sst"], 2),
        ("co,a,b,c\nA,380,20,0\nB,210,15,1\nC,340,36,0\nTotal,218,21,1\n", ["a", "b", "c"], 4),
        ("co,a,mean\nA,380,2\nB,210,4\nC,340,3\nTotal,930,3\n", ["a", "mean"], 3),
    ],
)
def test_a_header_is_told_from_a_first_row(text, columns, rows, read):
    matrix = read(text)
    assert (matrix.columns, matrix.shape[0]) == (columns, rows)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("30.25", "lots"), r"line 3 .*'lots' in the numeric column 'sun'"),
        (CLEAN + "Rome,1\n", "line 5 .* has 2 cells where the table has 3"),
        (CLEAN + "Rome,1,2,3\n", "line 5 .* has 4 cells"),
        ("a,b\n1,<0.5\n2,<0.7\n3,4\n", "'<0.5' in the numeric column 'b'"),
        (",2.25,9\n4.5,0.5,1\n7,8.5,3\n", "header=True or header=False"),
        ("a;b\n1,234;5,678\n", "decimal=','"),
        ("1,oops,3,9\n4,5,6,1\n7,8,9,2\n", "header=True or header=False"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ("a,b\n", "no rows"),
        ('"","class","age"\n"1","1st","adult"\n"2","2nd","child"\n', "no numeric data"),
        ('"a"\n"5" 1.5\n"9" 2\n"12" 4\n', "header=True or header=False"),
        ("A,B\n\nbrick,1.5,2\nbrick,3,1\nsky,1,7\n", "header=True or header=False"),
        ("0,1\n5,3\n2,4\n", "header=True or header=False"),
        ("Oslo,,\nLima,1.5,2\nRome,7,3\n", "header=True or header=False"),
        ("1,2\n1.5,2,3,4,5\n7,8,9,1,2\n1,3,4,1,1\n", "line 1 .* has 2 cells"),
        ("a,b\n#DIV/0!,2\n1,2\n3,4\n", "'#DIV/0!' in the numeric column 'a'"),
        ("k,a\n9007199254740993,1\n5,3\n", "9007199254740993, which no float holds"),
        ('"","name"\n"1","Ann"\n"2","Bo"\n"","Cy"\n', "no numeric data"),
        ('a,b\n1,x\n2,"y\n', "line 3 .* quote that is not closed"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_explained(text, cause, read):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_very_wide_table(read):
    assert read((",".join(["0.123456789012345678901234567890"] * 4500) + "\n") * 3).shape == (
        3,
        4500,
    )


def test_a_wide_table_has_its_labels_gaps_and_late_spellings_read(read):
    cells = np.arange(30 * 2500.0).reshape(30, 2500) / 4
    cells[29, 7] = np.nan
    table = pd.DataFrame(cells, [f"s {i}" for i in range(29)] + ["a;b"]).add_prefix("c")
    text = table.to_csv(sep=";", decimal=",", na_rep="N/A", lineterminator="\r\n")
    pd.testing.assert_frame_equal(read(text).to_pandas(), table)


def test_labels_keep_their_type(read):
    labels = read("id,zip,date,x\n7,01234,2024-01-31,1\n9,98765,2024-02-01,2\n").labels
    assert [x.kind for x in labels.dtypes] == ["i", "O", "M"]
    assert list(labels["zip"]) == ["01234", "98765"]


@pytest.mark.parametrize("spelling", ["%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
def test_dates_are_dates_unless_day_and_month_could_be_swapped(spelling, read):
    days = pd.to_datetime(["2024-02-01", "2024-01-31"])
    text = "day,x\n" + "".join(f"{day:{spelling}},1\n" for day in days)
    assert list(read(text).labels["day"]) == list(days)
    assert list(read("day,x\n01/02/2024,1\n").labels["day"]) == ["01/02/2024"]


def test_a_large_file_is_parsed_once_into_scratch_space_and_cleared_away(read, tmp_path):
    lines = [f'{i},"two\nlines",{i / 8},{-i}\n' for i in range(20_000)]
    text, scratch = "id,note,a,b\n" + "".join(lines), tmp_path / "scratch"
    matrix = read(text + "last,,1,2\n", memory="2MB", scratch=scratch)
    (tmp_path / "t.csv").unlink()
    np.testing.assert_array_equal(matrix.to_numpy()[:-1, 0], np.arange(20_000) / 8)
    assert list(matrix.labels["id"][[0, 19_999, 20_000]]) == ["0", "19999", "last"]
    assert any(scratch.iterdir())
    del matrix
    gc.collect()
    assert not any(scratch.iterdir())
    with pytest.raises(InputError, match="line 40002 "):
        read(text + "1,,x,2\n", memory="2MB")


@pytest.mark.parametrize(
    ("early", "late", "cause"),
    [
        ("0", "1,250", "line 30002 .* decimal=','"),
        ("0", "1,5", "line 30002 .* decimal=','"),
        ("1.5", "2,5", "line 30002 .*'2,5' in the numeric column"),
        ("n.d.", "1.5", "'n.d.' in the numeric column 'b'"),
        ("10115", "01067", "'b' .* leading zeros"),
        ("7", "-9007199254740993", "which no float holds"),
        ("word", '"we\n5;and\n6;done"', "line 30002 .* quote=''"),
    ],
)
def test_later_rows_are_held_to_what_the_first_ones_showed(early, late, cause, read):
    with pytest.raises(InputError, match=cause):
        read("a;b\n" + f"100000;{early}\n" * 30_000 + f"123456;{late}\n")


def test_options_overrule_what_is_judged(read):
    assert_clean(read("rain,1,2\nsun,3,4\n" + CLEAN, skip_rows=2))
    quoted = read("w,a\n'x,y',1\n\"z,2\n", quote="'")
    assert list(quoted.labels["w"]) == ["x,y", '"z']
    assert list(read('w,a\n"x",1\ny,2\n', quote="").labels["w"]) == ['"x"', "y"]
    assert read(",,a,b\nx,y,1,2\nx,z,3,4\n", header=True).shape == (2, 2)
    assert read("0,1\n5,3\n2,4\n", header=False).shape == (3, 2)


@pytest.mark.parametrize(("counts", "end"), [("", "\n"), ("9 3\n", " \n"), ("2000000 3\n", "\n")])
def test_word_vectors_keep_every_word(counts, end, read):
    words = ["the", ",", '"we', "#", 'done"', '"', "nan", "1990", "in"]
    cells = np.random.default_rng(0).normal(size=(9, 3)).round(4)
    lines = [" ".join([word, *map(str, row)]) + end for word, row in zip(words, cells, strict=True)]
    matrix = read(counts + "".join(lines))
    np.testing.assert_array_equal(matrix.to_numpy(), cells)
    assert list(matrix.labels["0"]) == words


@pytest.mark.parametrize(
    ("keys", "typed"),
    [
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "1.0"], ["1", "1.0"]),
        (["1.2", "1.10"], ["1.2", "1.10"]),
        (["0.10000000000000001", "0.1"], ["0.10000000000000001", "0.1"]),
        (["1.0", "1.25"], [1, 1.25]),
        (["1.50", "2.25"], [1.5, 2.25]),
    ],
)
def test_keys_stay_text_where_a_number_would_merge_or_alter_them(keys, typed, read):
    assert list(read("id,x\n{},1\n{},2\n".format(*keys)).labels["id"]) == typed


def test_a_marker_for_one_column_is_data_in_the_others(read):
    text = "wind,hpa\n99,999\ncalm,99\n5,1\n"
    matrix = read(text, missing={"wind": [99, "calm"]})
    np.testing.assert_array_equal(matrix.to_numpy(), [[np.nan, 999], [np.nan, 99], [5, 1]])
    with pytest.raises(InputError, match="did you mean 'wind'"):
        read("wind,hpa\n1,2\n", missing={"wnd": 99})


@pytest.mark.parametrize("cell", ["1,", "x"])
@pytest.mark.parametrize("above", ["", "a,b\n" + "1,2\n" * 50_000], ids=["first", "late"])
def test_a_line_past_the_limit_is_refused(above, cell, read):
    with pytest.raises(InputError, match="has a line of over"):
        read(above + cell * 3_000_000, memory="16MB")
