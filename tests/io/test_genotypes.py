"""PLINK's files and VCF Zarr, against calls that are spelled out and against PLINK 2 itself."""

import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bigsvd
from bigsvd.blocks import arithmetic, narrow, products
from bigsvd.decompose.fitting import plan_fit
from bigsvd.errors import InputError
from bigsvd.execution import timings
from bigsvd.execution.budget import Budget
from bigsvd.options.fitting import FitOptions
from tests.known import ROOT

needs_plink = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
FIT = {"gaps": "mean", "scale": "binomial"}


def calls(people, markers, seed=0):
    """Counts from three populations, with gaps."""
    random = np.random.default_rng(seed)
    shares = random.uniform(0.1, 0.9, (3, markers))[np.arange(people) % 3]
    return np.where(random.random(shares.shape) < 0.05, np.nan, random.binomial(2, shares))


def write_bed(path, x, first=0, chromosome="1", alleles="A G", family="f"):
    bits = np.array([[1, 1], [0, 1], [0, 0], [1, 0]])[np.nan_to_num(x.T, nan=3).astype(int)]
    cells = np.packbits(bits.reshape(len(bits), -1), axis=1, bitorder="little")
    path.write_bytes(b"\x6c\x1b\x01" + cells.tobytes())
    bim = (f"{chromosome} rs{j} 0 {j + 1} {alleles}\n" for j in range(first, first + x.shape[1]))
    path.with_suffix(".bim").write_text("".join(bim))
    path.with_suffix(".fam").write_text(
        "".join(f"NA {family}{i} 0 0 1 -9\n" for i in range(len(x)))
    )
    return path


def standardized(x):
    p = np.nanmean(x, axis=0) / 2
    return np.nan_to_num((x - 2 * p) / np.sqrt(2 * p * (1 - p)).clip(1e-9))


def test_a_bed_file_gives_any_block_with_its_labels(tmp_path):
    x = calls(13, 9)
    matrix = bigsvd.read(path := write_bed(tmp_path / "a.bed", x))
    np.testing.assert_array_equal(matrix, x)
    np.testing.assert_array_equal(
        bigsvd.read(path, where="5:11", columns=["rs7", "rs2"]), x[5:11, [7, 2]]
    )
    np.testing.assert_array_equal(bigsvd.read(path, transpose=True), x.T)
    assert matrix.data.rows.frame().iloc[12, :2].tolist() == ["NA", "f12"]
    assert matrix.data.columns.frame().iloc[3].tolist() == ["1", "rs3", 4, "A", "G", True]


@pytest.mark.parametrize(
    ("people", "where", "method"),
    [(30, None, "gram"), (530, None, "krylov"), (45, "1::2", "compressed")],
)
def test_chromosomes_lie_side_by_side_and_give_lapacks_answer(tmp_path, people, where, method):
    x = calls(people, 2200)[:, : 2200 if people > 100 else 300]
    x[:, 0], x[:, 1], x[:, 2] = 0, 2, np.nan
    for name, first, stop in (("2", 0, 100), ("10", 100, -10), ("X", x.shape[1] - 10, None)):
        write_bed(tmp_path / f"chr{name}.bed", x[:, first:stop], 0, name)
    matrix = bigsvd.read(tmp_path, columns="autosome", where=where)
    model = bigsvd.pca(matrix, rank=2, method=method, **FIT)
    z = standardized(x[slice(None) if where is None else slice(1, None, 2), 3:-10])
    assert model.singular_values == pytest.approx(np.linalg.svdvals(z)[:2], rel=1e-4)
    np.testing.assert_allclose(model.transform(matrix), z @ model.components[:, 3:].T, atol=1e-3)


def test_cohorts_stack_unless_they_count_other_alleles(tmp_path):
    x = calls(22, 40)
    x[3] = np.nan
    a, b = write_bed(tmp_path / "a.bed", x[:9]), write_bed(tmp_path / "b.bed", x[9:], family="g")
    np.testing.assert_array_equal(bigsvd.read([a, b]), x)
    bigsvd.pca(a, rank=2, columns="5:", **FIT).save(tmp_path / "model.zarr")
    model = pickle.loads(pickle.dumps(bigsvd.load(tmp_path / "model.zarr")))
    assert np.isnan(model.transform(a).to_numpy()).any(axis=1).nonzero()[0].tolist() == [3]
    flipped = write_bed(tmp_path / "c.bed", 2 - x[9:], alleles="G A", family="g")
    with pytest.raises(InputError, match=r"another REF allele .* 'rs5'"):
        model.transform(flipped)
    with pytest.raises(InputError, match="needs the same people"):
        bigsvd.read([a, write_bed(tmp_path / "d.bed", x[9:], first=40)])


def test_a_damaged_fileset_is_refused_by_name(tmp_path):
    path = write_bed(tmp_path / "a.bed", calls(9, 5))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"17 bytes, but the 9 people .* take 18"):
        bigsvd.read(path)
    path.with_suffix(".fam").unlink()
    with pytest.raises(InputError, match=r"a\.fam does not exist"):
        bigsvd.read(path)
    path.write_text("chr1\t10\t20\n")
    with pytest.raises(InputError, match="not a PLINK"):
        bigsvd.read(path)


@pytest.mark.parametrize("ploidy", [2, 3])
def test_vcf_zarr_counts_alleles_other_than_ref(tmp_path, ploidy):
    first = [
        [0, 0],
        [0, 1],
        [2, 1],
        [-1, -1],
        [0, -1],
        [1, -2],
        [-1, -2],
        [-2, -2],
        [0, -2],
        [1, 1],
    ]
    genotypes = np.full((3, 10, ploidy), -2, np.int8)
    genotypes[:, :, :2] = [np.roll(first, shift, axis=0) for shift in range(3)]
    counts = np.array([0, 1, 2, np.nan, np.nan, 1, np.nan, np.nan, 0, 2])
    expected = np.column_stack([np.roll(counts, shift) for shift in range(3)])
    if ploidy == 3:
        genotypes[0, 9], expected[9, 0] = 1, 3
    arrays = {
        "call_genotype": (("variants", "samples", "ploidy"), genotypes),
        "sample_id": (("samples",), np.array([f"s{i}" for i in range(10)], "T")),
        "contig_id": (("contigs",), np.array(["chr1", "chrX"], "T")),
        "variant_contig": (("variants",), np.array([0, 0, 1])),
        "variant_position": (("variants",), np.array([5, 6, 7])),
        "variant_id": (("variants",), np.array(["rs1", ".", "rs1"], "T")),
        "variant_allele": (
            ("variants", "alleles"),
            np.array([[*"ACT"], [*"GTA"], [*"CG", ""]], "T"),
        ),
    }
    group = zarr.create_group(path := tmp_path / "calls.vcz")
    for name, (dims, values) in arrays.items():
        group.create_array(name, data=values, chunks=(2, 4, 3)[: values.ndim], dimension_names=dims)
    for matrix in (bigsvd.read(path), bigsvd.read(xr.open_zarr(path, consolidated=False))):
        np.testing.assert_array_equal(matrix, expected)
        assert list(matrix.columns) == ["rs1", "chr1:6:G:T,A", "rs1-1"]
    np.testing.assert_array_equal(
        bigsvd.read(path, columns="autosome", where="3:"), expected[3:, :2]
    )
    assert bigsvd.read(path, variable="call_genotype").shape == (3, 10 * ploidy)


@pytest.mark.parametrize("gaps", ["mean", None])
def test_look_ups_give_lapacks_answer_for_chosen_people(tmp_path, monkeypatch, gaps):
    monkeypatch.setattr(timings, "COMPILER_SECONDS", -10)
    monkeypatch.setattr(narrow, "PACKED_ROWS", 1)
    monkeypatch.setattr(arithmetic, "WIDENED_BYTES", 10**6)
    x = calls(531, 2100)
    x = x if gaps else np.nan_to_num(x)
    x[:, 0], x[:, 1], x[:, -1] = 0, 2, np.nan
    matrix = bigsvd.read(write_bed(tmp_path / "a.bed", x), where="2:")
    options = FitOptions(rank=2, gaps=gaps, scale="binomial", method="krylov")
    assert plan_fit(matrix, options, True, Budget(10**9, 1)).compiled
    model = bigsvd.pca(matrix, **vars(options))
    _, values, right = np.linalg.svd(z := standardized(x[2:, :-1]), full_matrices=False)
    assert model.singular_values == pytest.approx(values[:2], rel=1e-4)
    assert model.explained_variance_ratio == pytest.approx(values[:2] ** 2 / (z**2).sum(), rel=2e-4)
    assert np.abs(np.vecdot(model.components[:, :-1], right[:2])) == pytest.approx(1, abs=1e-4)
    assert np.isnan(model.mean[-1])
    monkeypatch.setattr("bigsvd.decompose.model.repays_compiling", bool)
    monkeypatch.setattr(products, "TILE_BYTES", 10**6)
    np.testing.assert_allclose(model.transform(matrix), z @ model.components[:, :-1].T, atol=1e-3)


@needs_plink
def test_the_pipeline_agrees_with_plink(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "pipelines", tmp_path / "pipelines")
    monkeypatch.chdir(tmp_path)
    plink = ["plink2", "--silent", "--threads", "1", "--memory", "640", "--out", "x"]
    subprocess.run([*plink, "--bfile", "pipelines/data/cohort", "--pca", "meanimpute"], check=True)
    bigsvd.run("pipelines/genotypes.yaml")
    latest = Path("results/genotypes/latest")
    assert "<img" in (latest / "report.html").read_text("utf-8")
    values = bigsvd.load(latest / "model.zarr").singular_values
    assert values**2 / 2500 == pytest.approx(np.loadtxt("x.eigenval"), rel=2e-5)
    ours, theirs = pd.read_csv(latest / "eigenvec.csv"), pd.read_csv("x.eigenvec", sep="\t")
    assert ours["IID"].equals(theirs["IID"])
    ours, theirs = (x.filter(like="PC").to_numpy() for x in (ours, theirs))
    np.testing.assert_allclose(ours * np.sign(np.vecdot(ours.T, theirs.T)), theirs, atol=1e-4)
