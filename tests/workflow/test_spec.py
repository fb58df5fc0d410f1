import json
from datetime import UTC, date, datetime, timedelta

import pytest

from bigsvd.errors import InputError
from bigsvd.workflow.request import Request
from bigsvd.workflow.spec.days import as_ranges, day_in, parse_days, parse_seconds
from bigsvd.workflow.spec.document import MAX_BYTES, Document
from bigsvd.workflow.spec.pipeline import parse_override
from bigsvd.workflow.spec.settings import load_config
from tests.known import ROOT


def loaded(project, *args, **flags):
    return Request(project.path, None, *args, **flags).pipeline


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rank: 2", "rnak: 2", r"job.yaml:4: stages.model.rnak: .*did you mean 'rank'"),
        ("use: pca", "use: pcs", r":4: stages.model.use: .*did you mean 'pca'"),
        ("rank: 2", "rank: 0", r":4: stages.model.rank: rank=0 should be"),
        ("rank: 2", "rank: true", r"rank=True should be a number"),
        ("rank: 2", "rank: 2, rank: 3", r":4: stages.model.rank: this key is repeated"),
        ("rank: 2", "rank: ", r"stages.model.rank: this key has no value"),
        ("rank: 2", "variance: 0,9", r"stages.model.9: this key has no value"),
        ("rank: 2", "memory: lots", r":4: stages.model.memory: .*not a size"),
        ("rank: 2", 'rank: "{k}"', r"\{k\} is not in params"),
        ("rank: 2", "rank: {k}", "put quotes around"),
        ("rank: 2", 'rank: "${BIGSVD_UNSET}"', "BIGSVD_UNSET is not set"),
        ("rank: 2", "rank: !!python/object/apply:os.getcwd []", "tag .* is not allowed"),
        ("rank: 2", "format: csv", "format is for matrices"),
        ("rank: 2", "forget: 0.9", "forget is for"),
        ("rank: 2", "expect: {varience: 0.9}", r"expect.varience: .*did you mean 'variance'"),
        ("rank: 2", "expect: {variance: 90}", "a share from 0 to 1"),
        ("rank: 2", "expect: {rows: [9, 1]}", "a min that is at most the max"),
        ("rank: 2", "expect: {mean_shift: 3}", "has no 'mean_shift'"),
        ("pca, input: table", "pca, input: tabel", r":4: .*did you mean 'table'"),
        ("pca, input: table", "pca, input: scores", "wait for each other"),
        ("pca, input: table,", "pca,", "pca needs 'input'"),
        ("model: model", "model: table", r":5: .*table gives a Matrix"),
        ("model: model", "model: model, update: true", "update is for pca"),
        ("x.npy", "null", "it needs a value; use --set table.path=VALUE"),
        ("x.npy", "in/{date}.npy", "put quotes around"),
        ("x.npy", "out/latest/scores.zarr", "overlaps the output"),
        ("x.npy", '"**/*.npy"', "overlaps the output"),
        ("output: out", "output: .", "overlaps the output"),
        ("output: out", "ouput: out", r":1: ouput: .*did you mean 'output'"),
        ("output: out", "name: job", "needs 'output'"),
        ("output: out", "output: out\nkeep: 1", r":2: keep: keep=1 should be"),
        ("output: out", "output: out\ntimezone: Europe/Olso", "a name such as Europe/Oslo"),
        ("output: out", "output: out\non_failure: echo hi", "give a list of arguments"),
        ("output: out", "%YAML 1.1\n---\noutput: out", "remove the %YAML line"),
        ("  table:", "\ttable:", "use spaces"),
        ("  scores:", "  ../scores:", "a stage's name should be"),
        ("use: pca", 'use: "nowhere:f"', "cannot import nowhere"),
    ],
)
def test_a_fault_is_named_before_anything_is_written(project, old, new, message):
    project.edit(old, new)
    with pytest.raises(InputError, match=message) as caught:
        project.run()
    assert "\n" not in str(caught.value)
    assert not project.out.exists()


def test_yaml_is_read_as_people_mean_it():
    text = "{tol: 1e-6, country: no, day: 2027-01-02, site: 007, at: 1:30, scale: True}"
    assert Document(text, "f").value == {
        "tol": 1e-6,
        "country": "no",
        "day": "2027-01-02",
        "site": "007",
        "at": "1:30",
        "scale": True,
    }
    merged = Document("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", "f").value
    assert merged["b"] == {"x": 1, "y": 3}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (MAX_BYTES + 1), "100,000 bytes"),
        ("a:\n" + "- " * 5000 + "x", "20 levels"),
        (LAUGHS, "50,000 values"),
        ("a: &a [*a]", "50,000 values"),
    ],
    ids=["size", "nesting", "aliases", "a loop"],
)
def test_a_file_past_a_limit_is_refused(text, limit):
    with pytest.raises(InputError, match=f"over the limit of {limit}"):
        Document(text, "f")


def test_placeholders_keep_their_type_and_their_spelling(project):
    project.write("""
        output: out
        params: {k: 2, release: 1.10, scaled: no}
        stages:
          model:
            use: pca
            input: "v{release}/{date:%Y/%m}/{date-1}-{{raw}}.csv"
            rank: "{k}"
            scale: "{scaled}"
    """)
    stage = loaded(project, "2027-03-01").stages["model"]
    assert (
        stage.paths["input"][0].pattern == f"{project.folder}/v1.10/2027/03/2027-02-28-{{raw}}.csv"
    )
    assert stage.arguments == {"rank": 2}
    typed = dict(map(parse_override, ["k=5", "release=2.50", "model.tol=1e-6", "scaled=true"]))
    stage = loaded(project, "2027-03-01", typed).stages["model"]
    assert stage.arguments == {"rank": 5, "scale": True, "tol": 1e-6}
    assert "/v2.50/" in stage.paths["input"][0].pattern
    with pytest.raises(InputError, match="did you mean 'release'"):
        loaded(project, None, {"relase": 1})


def test_paths_start_at_the_file_unless_typed(project, monkeypatch):
    (elsewhere := project.folder / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    assert loaded(project).settings.output == str(project.out)
    typed = loaded(project, None, {"output": "o", "table.path": "y.npy"})
    assert typed.settings.output == str(elsewhere / "o")
    assert typed.stages["table"].paths["path"][0].pattern == str(elsewhere / "y.npy")


def test_today_is_in_the_pipelines_timezone(project):
    for zone, hours in (("Etc/GMT-14", 14), ("Etc/GMT+12", -12)):
        before = (datetime.now(UTC) + timedelta(hours=hours)).date()
        today = loaded(project, None, {"timezone": zone}).day
        assert today in (before, (datetime.now(UTC) + timedelta(hours=hours)).date())


def test_stages_may_come_in_any_order(project):
    head, stages = project.path.read_text().split("stages:\n")
    project.write(head + "stages:\n" + "".join(reversed(stages.splitlines(keepends=True))))
    assert list(loaded(project).stages) == ["table", "model", "scores"]


@pytest.mark.parametrize(
    "path",
    [
        "2027-01-02.csv",
        "x_20270102T0300.csv",
        "2027/01/02/a",
        "date=2027-01-02/part-20280101",
        "year=2027/month=1/day=2/a",
        "s2027010203.nc",
    ],
)
def test_a_path_gives_its_day(path):
    assert day_in(path) == date(2027, 1, 2)


def test_days_and_times_are_read_or_refused():
    assert day_in("part-00120270102.csv") is None
    days = parse_days("2027-02-27..2027-03-01")
    assert as_ranges([*days, date(2027, 3, 3)]) == ["2027-02-27..2027-03-01", "2027-03-03"]
    assert [parse_seconds(x, "t") for x in (90, "1h30m", "2d")] == [90, 5400, 172800]
    for bad in ("01/02/2027", "2027-02-30", "2027-02-02..2027-02-01", "2027-01-02.."):
        with pytest.raises(InputError, match="should"):
            parse_days(bad)
    with pytest.raises(InputError, match="such as 90s"):
        parse_seconds("soon", "deadline")


def test_a_config_is_checked_and_its_paths_start_at_its_file(project):
    project.write("memory: 1GB\nscratch: tmp\n", "c.yaml")
    config = load_config(project.folder / "c.yaml")
    assert (config.memory, config.scratch) == ("1GB", project.folder / "tmp")
    project.write("memory: 1GB\nwokers: 2\n", "c.yaml")
    with pytest.raises(InputError, match=r"c.yaml:2: wokers: .*did you mean 'workers'"):
        load_config(project.folder / "c.yaml")


def test_the_schema_takes_the_shipped_pipelines_and_no_misspelling(project):
    from click.testing import CliRunner

    from bigsvd.cli import main

    jsonschema = pytest.importorskip("jsonschema")
    schema = json.loads(CliRunner().invoke(main, ["schema"]).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in (ROOT / "pipelines").glob("*.yaml"):
        validator.validate(Document(path.read_bytes(), path.name).value)
    for fault in ("rnak: 2", "rank: -1", "method: fast"):
        text = project.path.read_text().replace("rank: 2", fault)
        assert not validator.is_valid(Document(text, "f").value)


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        ("use: recommend, input: filled, model: filled", "needs the rows with their gaps"),
        ("use: report, model: factors", "cannot be the model"),
        ("use: report, model: filled, expect: {rows: 1}", "expect is for matrices and models"),
    ],
)
def test_stages_that_cannot_follow_each_other_are_refused(project, stage, fault):
    project.write(f"""
        output: out
        stages:
          filled: {{use: impute, input: x.csv}}
          factors: {{use: compress, input: filled, rank: 1}}
          last: {{{stage}}}
    """)
    with pytest.raises(InputError, match=fault):
        loaded(project, "2027-03-01")
