"""Categories help and are filled, and the user's table comes back as it was."""

import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from pyarrow import feather

import bigsvd
from bigsvd.errors import InputError

QUICK = {"method": "gaussian", "workers": 1}


def people(rows=300, seed=0):
    """Return a table in which the band and the flag follow from the age."""
    random = np.random.default_rng(seed)
    age = random.integers(18, 80, rows)
    band = np.array(["low", "mid", "high"])[np.digitize(age, [35, 60])]
    columns = {
        "age": pd.array(age, "Int16"),
        "band": pd.Categorical(band, ["low", "mid", "high", "unused"], ordered=True),
        "name": [f"p{i}" for i in range(rows)],
        "retired": pd.array(age > 64, "boolean"),
        "income": (age * 900 + random.normal(0, 2000, rows)).astype(np.float32),
        "town": np.where(age + random.normal(0, 5, rows) > 50, "Ås, by the sea", "Oslo").astype(
            "O"
        ),
    }
    return pd.DataFrame(columns)


def with_gaps(table, share=0.1, seed=1, spared=("name",)):
    gaps = np.random.default_rng(seed).random(table.shape) < share
    return table.mask(gaps & ~table.columns.isin(spared))


def assert_observed_kept(filled, given):
    assert_frame_equal(filled.mask(given.isna()), given.mask(given.isna()), check_exact=True)


@pytest.fixture(scope="module")
def fitted():
    table = people(500)
    return table, (gappy := with_gaps(table)), bigsvd.impute(gappy, **QUICK)


def test_categories_get_their_own_levels_and_are_marked_and_counted(fitted):
    table, gappy, result = fitted
    frame, found, gaps = result.to_frame(), result.diagnostics, gappy.isna()
    assert_series_equal(frame.dtypes, gappy.dtypes)
    assert_observed_kept(frame, gappy)
    assert_frame_equal(result.to_frame("mask"), gaps)
    assert found.gaps == gaps.sum().sum()
    assert found.gap_share == pytest.approx(found.gaps / (500 * 5))
    assert found.categories == gaps[["retired", "band", "town"]].sum().to_dict()
    right = (frame == table)[gaps][list(found.categories)].stack().mean()
    assert right > 0.85
    assert found.category_accuracy == pytest.approx(right, abs=0.08)
    assert found.baseline_accuracy < 0.65
    assert "hidden categories" in repr(result)


def test_the_matrices_keep_the_columns_of_numbers(fitted):
    _, gappy, result = fitted
    for view in (result.filled, result.mask, result.std, result.draw(0)):
        assert view.columns == ["age", "retired", "income"]
        assert not view.labels.isna().any(axis=None)
    assert set(result.filled.to_numpy()[:, 1]) == {0, 1}
    assert (result.filled.to_numpy()[:, 0] % 1 > 0).any()  # Only the table's dtype needs rounding.
    assert np.array_equal(result.mask.to_numpy(), gappy[result.mask.columns].isna())
    assert result.model.mean.shape == (3,)
    keyed = gappy.set_index("name").assign(income=np.nan, band=None, town=None)
    predicted = result.model.predict(keyed, [("p0", "income")]).to_numpy()[0, 0]
    assert predicted == pytest.approx(result.model.fill(keyed.iloc[:, [0, 2, 3]]).to_numpy()[0, 2])


def test_the_mask_and_the_errors_are_written_as_tables_too(fitted, tmp_path):
    _, gappy, result = fitted
    for name in ("mask", "std"):
        getattr(result, name).write(tmp_path / f"{name}.parquet")
    mask, std = (pd.read_parquet(tmp_path / f"{name}.parquet") for name in ("mask", "std"))
    assert_frame_equal(mask.drop(columns="name") == 1, gappy.drop(columns="name").isna())
    assert_frame_equal(std.drop(columns="town"), result.to_frame("std").drop(columns="town"))
    assert np.array_equal(std[result.std.columns], result.std.to_numpy())


def test_a_category_helps_to_predict_numbers():
    random = np.random.default_rng(0)
    kind = random.integers(0, 4, 400)
    size = np.array([5.0, -3, 9, 0])[kind] + random.normal(0, 0.1, 400)
    table = pd.DataFrame({"kind": np.array([*"abcd"])[kind], "size": size})
    result = bigsvd.impute(with_gaps(table, spared=["kind"]), **QUICK)
    assert abs(result.to_frame()["size"] - size).max() < 0.6
    assert result.diagnostics.error < 0.1


def test_keys_dates_and_the_index_keep_their_gaps_which_are_counted():
    table = people(120).assign(shop_id=["a", "b"] * 60, site=["x", "y", "z"] * 40)
    table["seen"] = pd.Series(pd.to_datetime(["2024-01-01", "2024-02-01"] * 60, utc=True))
    table["month"], table["note"], table["void"] = ["2024-01", "2024-02"] * 60, None, np.nan
    table.loc[:10, "note"] = "checked"
    gappy = with_gaps(table, spared=()).set_index("town")
    result = bigsvd.impute(gappy, labels="site", ordered=False, **QUICK)
    frame, kept = result.to_frame(), ["name", "shop_id", "site", "seen", "month", "note", "void"]
    assert_frame_equal(frame[kept], gappy[kept])
    expected = gappy.reset_index()[["town", *kept]].isna().sum()
    assert result.diagnostics.kept_gaps_by_column == expected.to_dict()
    assert f"kept {expected.sum()} gaps: void (120)" in repr(result)
    assert json.dumps(result.summary(), allow_nan=False)


@pytest.mark.parametrize(
    ("levels", "is_filled"),
    [
        (("01/02/2024", "02/01/2024"), False),
        (("March 1, 2024", "2 Apr 2024"), False),
        (("2024Q1", "14:30"), False),
        (("18-25", "1000-2000"), True),
        (("March", "May"), True),
    ],
)
def test_dates_in_text_are_no_levels_but_ranges_are(levels, is_filled):
    table = pd.DataFrame({"x": np.arange(30.0), "text": [*levels, None] * 10})
    frame = bigsvd.impute(table, method="mean").to_frame()
    assert frame.text.isna().sum() == (0 if is_filled else 10)


def test_every_dtype_and_the_index_come_back():
    random, table = np.random.default_rng(0), people(80)
    table = table.assign(
        user_id=pd.array(2**62 + np.arange(80), "Int64"),
        at=pd.Series(pd.to_datetime(random.integers(0, 10**18, 80), utc=True)).dt.tz_convert("CET"),
        text=table.town.astype("string"),
        arrow=table.town.astype(pd.ArrowDtype(pa.string())),
        count=table.age.astype("uint8[pyarrow]"),
        cut=pd.cut(table.income, 3),
        grade=pd.Categorical(table.age // 30),
        flag=table.retired.astype(object),
        clicks=pd.array(2**60 + np.arange(80), "Int64"),
        half=table.age.astype("Float32"),
    )
    gappy = with_gaps(table).set_axis(pd.MultiIndex.from_product([["a", "b"], [7] * 40]))
    given = gappy.copy()
    frame = bigsvd.impute(gappy, ordered=False, **QUICK).to_frame()
    assert_frame_equal(gappy, given)
    assert_series_equal(frame.dtypes, gappy.dtypes)
    assert_observed_kept(frame, gappy)
    assert list(frame.columns[frame.isna().any()]) == ["user_id", "at", "clicks"]
    assert {type(x) for x in frame.flag} == {bool}


@pytest.mark.parametrize(
    ("given", "written"), [("parquet",) * 2, ("feather",) * 2, ("parquet", "feather")]
)
def test_a_typed_file_comes_back_with_its_schema(tmp_path, given, written):
    table = people(200).assign(
        hash=pd.array(2**62 + np.arange(200), "Int64"),
        price=[Decimal(i) / 4 for i in range(200)],
        place=[{"x": i / 2, "what": "here"} for i in range(200)],
        vector=[[i % 7, 1.5 * (i % 5)] for i in range(200)],
    )
    gappy = with_gaps(table).set_index("name")
    stored, path, out = pa.table(gappy), tmp_path / f"in.{given}", tmp_path / f"out.{written}"
    pq.write_table(stored, path, 64) if given == "parquet" else feather.write_feather(stored, path)
    result = bigsvd.impute(path, **QUICK)
    result.filled.write(out)
    before, after = (
        pq.read_table(x) if x.suffix == ".parquet" else feather.read_table(x) for x in (path, out)
    )
    assert after.schema.equals(before.schema)
    for name in before.column_names:
        seen = before[name].is_valid()
        assert after[name].filter(seen).to_pylist() == before[name].filter(seen).to_pylist()
        assert after[name].null_count == (before[name].null_count if name == "hash" else 0)
    assert_frame_equal(result.to_frame(), after.to_pandas())
    assert_series_equal(after.to_pandas().dtypes, gappy.dtypes)
    assert bigsvd.read(out).columns == result.filled.columns


def test_a_text_file_keeps_the_spelling_of_its_cells(tmp_path):
    random, lines = np.random.default_rng(0), [";code;when;size;count;kind;ok;region"]
    for i, size in enumerate(random.normal(size=90)):
        cells = [f"{size:.3f}".replace(".", ","), str(round(9 + 3 * size))]
        cells += ['"big; fat"' if size > 0 else "None", "TRUE" if size > 0.5 else "FALSE"]
        cells[i % 9 % 4] = "NA" if i % 9 < 4 else cells[i % 9 % 4]
        when = f"2024-03-01T{i % 24:02}:00+02:00"
        lines.append(";".join([str(i), f"{i:05}", when, *cells, ["NA", "EU", "AS"][i % 3]]))
    (tmp_path / "in.csv").write_text("\n".join(lines))
    result = bigsvd.impute(tmp_path / "in.csv", ordered=False, **QUICK)
    result.filled.write(tmp_path / "out.csv")
    before, after = (
        pd.read_csv(tmp_path / x, sep=";", dtype=str, keep_default_na=False)
        for x in ("in.csv", "out.csv")
    )
    gaps = (before == "NA") & (before.columns != "region")
    assert_frame_equal(after.mask(gaps), before.mask(gaps))
    assert (tmp_path / "out.csv").read_text().splitlines()[0] == lines[0]
    assert result.diagnostics.gaps == 40
    assert after["count"].str.isdigit().all()
    assert (set(after.kind), set(after.ok)) == ({"big; fat", "None"}, {"TRUE", "FALSE"})
    assert [x.kind for x in result.to_frame()[["size", "count", "ok"]].dtypes] == [*"fib"]
    assert bigsvd.read(tmp_path / "out.csv").columns == ["size", "count", "ok"]


def test_chosen_rows_of_several_files_come_back_with_the_columns_left_out(tmp_path):
    gappy = with_gaps(people(90)).drop(columns="retired")
    for i in range(3):
        gappy[30 * i : 30 * i + 30].to_csv(tmp_path / f"{i}.csv", index=False)
    rows = [70, 3, 65, 61, *range(10, 50)]
    result = bigsvd.impute(tmp_path / "*.csv", where=rows, columns=["income"], **QUICK)
    result.filled.write(tmp_path / "out.tsv")
    for frame in (result.to_frame(), pd.read_csv(tmp_path / "out.tsv", sep="\t")):
        assert list(frame) == list(gappy)
        assert list(frame.name) == list(gappy.name[rows])
        assert np.array_equal(frame.age.isna(), gappy.age[rows].isna())
    assert result.diagnostics.kept_gaps == result.to_frame().isna().sum().sum()


def test_a_saved_model_fills_new_rows_whatever_their_levels(fitted, tmp_path):
    fitted[2].model.save(tmp_path / "model.zarr")
    model, table = bigsvd.load(tmp_path / "model.zarr"), people(60, seed=5)
    assert model.id == fitted[2].model.id
    gappy = with_gaps(table, 0.2, spared=["name", "age"])
    expected = bigsvd.impute(gappy, model=fitted[2].model).to_frame()
    assert (expected.band == table.band).mean() > 0.93
    reordered = gappy.assign(
        band=gappy.band.cat.reorder_categories(["unused", "high", "low", "mid"])
    )
    frame = bigsvd.impute(reordered.iloc[:, ::-1], model=model).to_frame()
    assert (frame.band.dtype, list(frame.band)) == (reordered.band.dtype, list(expected.band))
    keyed = bigsvd.impute(gappy.set_index("town"), model=model, labels="band").to_frame()
    assert_series_equal(keyed.band, gappy.set_index("town").band)
    assert list(model.fill(gappy).labels.band) == list(expected.band)

    gappy.assign(town=["Lima", None] * 30, band=None).to_csv(tmp_path / "new.csv", index=False)
    result = bigsvd.impute(tmp_path / "new.csv", model=model)
    result.filled.write(tmp_path / "out.csv")
    for frame in (result.to_frame(), pd.read_csv(tmp_path / "out.csv")):
        assert set(frame.town[::2]) == {"Lima"}
        assert set(frame.town[1::2]) == set(table.town)
        assert (frame.band == table.band.astype(str)).mean() > 0.75
    assert result.diagnostics.categories["town"] == 30
    assert (
        list(bigsvd.impute(gappy.drop(columns="town"), model=model).to_frame()) == list(gappy)[:-1]
    )


def test_draws_keep_the_shares_of_levels_and_their_ties():
    random = np.random.default_rng(0)
    kind = random.choice(3, 3000, p=[0.8, 0.15, 0.05])
    names = np.array([*"abc"])[kind]
    table = pd.DataFrame({"kind": names, "same": names, "x": random.normal(size=3000)})
    result = bigsvd.impute(gappy := with_gaps(table, 0.4, spared=["x"]), **QUICK)
    unknown, draw = gappy.kind.isna() & gappy.same.isna(), result.to_frame(result.draw(1))
    assert set(result.to_frame().kind[unknown]) == {"a"}
    shares = draw.kind[unknown].value_counts(normalize=True)
    assert list(shares) == pytest.approx([0.8, 0.15, 0.05], abs=0.05)
    assert (draw.kind == draw.same)[unknown].mean() > 0.95
    assert_observed_kept(draw, gappy)
    assert_frame_equal(draw, result.to_frame(result.draw(1)))
    assert not draw.equals(result.to_frame(result.draw(2)))


def test_a_table_of_text_alone_is_filled(tmp_path):
    gappy = with_gaps(people()[["band", "town"]].assign(again=lambda x: x.band))
    gappy.to_csv(tmp_path / "in.csv")
    for given in (gappy, tmp_path / "in.csv"):
        result = bigsvd.impute(given, **QUICK)
        assert result.diagnostics.category_accuracy > 0.8
        assert result.to_frame().isna().sum().sum() == result.diagnostics.kept_gaps < 7
        assert "hidden categories" in repr(result)
    result.filled.write(tmp_path / "out.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), result.to_frame())
    with pytest.raises(InputError, match="no numeric data"):
        bigsvd.impute(people()[["name"]])


def test_min_observed_counts_a_category_as_one_cell():
    gappy = with_gaps(people(), 0.35)
    result = bigsvd.impute(gappy, min_observed=3, **QUICK)
    thin = gappy.drop(columns="name").notna().sum(axis=1) < 3
    assert_frame_equal(result.to_frame().isna(), gappy.isna().mul(thin, axis=0))
    assert result.diagnostics.kept_gaps == gappy[thin].isna().sum().sum()
    assert result.diagnostics.gaps == gappy[~thin].isna().sum().sum()


def log_of_machines(steps=400):
    """Return two machines' readings, and a status that lasts for hours but shows in no reading."""
    random = np.random.default_rng(0)
    parts = [
        {
            "when": pd.date_range("2024-01-01", periods=steps, freq="h"),
            "machine": float(machine),
            "status": np.repeat(random.choice(["idle", "busy", "off"], steps // 20), 20),
            "heat": random.normal(size=steps).cumsum(),
            "load": random.normal(size=steps).cumsum(),
        }
        for machine in (7, 8)
    ]
    return pd.concat(map(pd.DataFrame, parts)).sample(frac=1, random_state=0, ignore_index=True)


def test_a_status_is_filled_from_its_neighbours_in_time_and_a_series_is_a_key(tmp_path):
    table = log_of_machines()
    gappy = with_gaps(table, 0.15, spared=["when", "machine"])
    gappy.loc[0, "machine"] = gappy.loc[1:5, "status":] = np.nan
    result = bigsvd.impute(gappy, series="machine", workers=1)
    frame, found, gaps = result.to_frame(), result.diagnostics, gappy.status.isna()
    assert (found.method, found.kept_gaps_by_column) == ("temporal", {"machine": 1})
    assert_observed_kept(frame, gappy)
    assert (right := (frame.status == table.status)[gaps].mean()) > 0.9
    assert found.category_accuracy == pytest.approx(right, abs=0.08)
    assert found.gaps == gappy.isna().sum().sum() - 1
    assert (result.to_frame(result.draw(0)).status == table.status)[gaps].mean() > 0.8
    result.model.save(tmp_path / "model.zarr")
    again = bigsvd.load(tmp_path / "model.zarr").fill(gappy).labels
    assert (again.status == table.status)[gaps].mean() > 0.9


def test_a_nightly_job_keeps_each_day_as_a_table_and_feeds_pca(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "name: job\noutput: out\nstages:\n"
        "  filled: {use: impute, input: 'days/*.csv', method: gaussian, update: true,\n"
        "           format: csv, partition: date, also: [mask], expect: {gaps: 0.4}}\n"
        "  model: {use: pca, input: filled, rank: 2, update: true}\n"
    )
    (tmp_path / "days").mkdir()
    days = {f"2026-03-0{i + 1}": with_gaps(people(70, i), seed=i) for i in range(4)}
    days["2026-03-03"]["town"] = None
    days["2026-03-04"] = days["2026-03-04"].iloc[:, ::-1]  # The imputer learns again on this night.
    for day, rows in days.items():
        rows.to_csv(tmp_path / "days" / f"{day}.csv", index=False, na_rep="NA")
        if day != "2026-03-01":
            bigsvd.run(tmp_path / "job.yaml", date=day)
    for day, rows in days.items():
        folder, given = tmp_path / "out/filled" / f"date={day}", tmp_path / "days" / f"{day}.csv"
        filled = pd.read_csv(folder / "filled.csv", dtype=str)
        assert_observed_kept(filled, pd.read_csv(given, dtype=str))
        assert not filled.isna().any(axis=None)
        assert list(
            pd.read_csv(next(tmp_path.glob(f"out/filled*/date={day}/*mask.csv"))).town
        ) == list(rows.town.isna())
    imputer = bigsvd.load(tmp_path / "out/latest/filled.model.zarr")
    seen = pd.concat([*days.values()][:3]).band.count()
    counts = {x.name: sum(x.counts) for x in imputer.categories}
    assert (set(counts), counts["band"]) == ({"retired", "band", "town"}, seen)
    model = bigsvd.load(tmp_path / "out/latest/model.zarr")
    assert (model.n_rows, model.columns.headings()) == (280, ["age", "retired", "income"])


def test_a_cluster_and_a_pickle_give_the_same_table(fitted, tmp_path, client):
    _, gappy, expected = fitted
    gappy.to_parquet(tmp_path / "in.parquet", row_group_size=100)
    result = bigsvd.impute(tmp_path / "in.parquet", model=expected.model)
    result.filled.write(tmp_path / "out.parquet")
    assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), expected.to_frame())
    assert_frame_equal(
        result.to_frame(pickle.loads(pickle.dumps(result.filled))), result.to_frame()
    )
