"""Random tables, written by other programs, read back as they were or are refused."""

import csv

import numpy as np
import pandas as pd
import pytest

import bigsvd
from bigsvd.errors import InputError

WORDS = ["Oslo", "New York", "a,b", 'say "hi"', "#1", "two\nlines", "Zürich", "x;y", "it's", "B2"]


def cells_of(random):
    shape = random.choice([2, 3, 5, 30, 200]), random.choice([1, 2, 3, 4, 9])
    cells = [
        random.normal(size=shape) * 10.0 ** random.integers(-3, 6),
        random.uniform(0, 100, shape).round(random.integers(1, 3)),
        random.integers(0, random.choice([2, 6, 100, 5000]), shape).astype(float),
    ][random.integers(3)]
    if random.random() < 0.4 and shape[0] > 2:
        gaps = random.random(shape) < random.choice([0.05, 0.4])
        gaps[-1] = False
        cells[gaps] = np.nan
    return cells


def pick(random, *options):
    return options[random.integers(len(options))]


def names_of(random, count):
    return pick(
        random,
        [f"x{j}" for j in range(count)],
        [f"wind {j} (m/s)" for j in range(count)],
        [str(1990 + j) for j in range(count)],
        [str(j) for j in range(count)],
    )


def with_pandas(random, cells, path):
    table = pd.DataFrame(cells, columns=names_of(random, cells.shape[1]))
    if (np.nan_to_num(cells) % 1 == 0).all() and random.random() < 0.7:
        table = table.astype("Int64")
    header, index = random.random() < 0.8, random.random() < 0.5
    index &= header  # Without a header, nothing tells a row number from data.
    if index and random.random() < 0.6:
        days = pd.date_range("2020", periods=len(table), name="day")
        table.index = pick(random, days, pd.Index(random.choice(WORDS, len(table)), name="site"))
    separator, decimal = pick(random, ",.", ",.", ";,", ";.", "\t.", "|.", " .")
    if not header and cells.shape[1] == 1:
        decimal = "."  # Or else the file is that of two columns of whole numbers.
    gap = pick(random, "NA", "NaN", *[""] * 2 * (separator != " "))
    settings = {"lineterminator": pick(random, "\n", "\r\n"), "quoting": pick(random, 0, 0, 1, 2)}
    settings |= {"encoding": pick(random, "utf-8", "utf-8-sig", "utf-16", "cp1252")}
    table.to_csv(
        path, sep=separator, decimal=decimal, na_rep=gap, header=header, index=index, **settings
    )
    return list(table.columns) if header else None


def with_csv(random, cells, path):
    names = names_of(random, cells.shape[1]) if random.random() < 0.7 else None
    place = pick(random, None, 0, cells.shape[1])
    rows = [list(names)] if names else []
    rows += [[None if np.isnan(x) else x for x in row] for row in cells.tolist()]
    for number, row in enumerate(rows if place is not None else ()):
        row.insert(place, "site" if names and not number else random.choice(WORDS))
    with path.open("w", newline="", encoding="utf-8") as file:
        dialect = pick(random, "excel", "excel-tab", "unix")
        csv.writer(file, dialect).writerows(rows)
    return names


def with_numpy(random, cells, path):
    delimiter, names = pick(random, " ", " ", ",", "\t"), [f"x{j}" for j in range(cells.shape[1])]
    header, comments = pick(
        random,
        ("", "# "),
        ("Drawn on the day" * (len(names) > 1), "# "),
        (delimiter.join(names), "# "),
        (delimiter.join(names), ""),
        ("A run\n" + delimiter.join(names), "# "),
    )
    footer = pick(random, "", "That is all") if comments else ""
    form = pick(random, "%.18e", "%.17g", "%28.17g")
    np.savetxt(path, cells, form, delimiter, header=header, footer=footer, comments=comments)
    return names if names[0] in header else None


def trial(write, seed, path):
    """Return whether the table was read. It is never read wrongly."""
    random = np.random.default_rng(seed)
    cells = cells_of(random)
    names = write(random, cells, path)
    try:
        matrix = bigsvd.read(path)
    except InputError as error:
        if error.__cause__:  # This is a crash, and no refusal.
            raise
        return False
    shown = f"seed {seed}: {path.read_bytes()[:200]!r}"
    np.testing.assert_array_equal(matrix.to_numpy(), cells, shown)
    assert matrix.columns == names, shown
    return True


@pytest.mark.parametrize("write", [with_pandas, with_csv, with_numpy])
def test_a_random_table_comes_back_the_same_or_not_at_all(write, tmp_path):
    read = [trial(write, seed, tmp_path / "t.csv") for seed in range(300)]
    assert np.mean(read) > 0.85
