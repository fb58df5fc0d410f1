"""Reads genotypes, from PLINK's ``.bed`` or from VCF Zarr, as people by markers.

A cell counts a person's alleles other than the marker's ``REF``. Labels have PLINK 2's names.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bigsvd.blocks.align import made_unique
from bigsvd.blocks.flattened import Box, Flattened, Stored
from bigsvd.blocks.labels import REFERENCE, Axis, Held, Labelled
from bigsvd.blocks.narrow import Narrow, Widening
from bigsvd.blocks.packed import CODES, PER_BYTE, pack
from bigsvd.blocks.source import Array, Source, grouped_edges, length, pieces, regular_edges, spans
from bigsvd.blocks.stack import Stacked
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.raw import RawArray
from bigsvd.io.scratch import require_room
from bigsvd.io.stamps import unchanged
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

_BED_START = b"\x6c\x1b\x01"
"""PLINK's mark, and the flag for a file that holds one marker after another."""
_FAM = dict.fromkeys(["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"], str)
_FEW = "category"
_BIM = {"CHROM": _FEW, "ID": str, "CM": float, "POS": int, "ALT": _FEW, "REF": _FEW}
_NOT_AUTOSOMES = r"(chr)?(X|Y|M|MT|23|24|26)"
"""PLINK gives a human's X, Y and mitochondria these numbers too."""
_MISSING, _PADDING = -1, -2
"""In VCF Zarr: an allele that was not called, and one that a lower ploidy does not have."""
_GAP = 127
_TO_PLINK = pack(np.array([3, 2, 0, 1])[CODES])[:, 0]
"""Turns a byte of four counts, with 3 for a gap, into one of PLINK's codes."""


def read_bed(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Read a ``.bed`` file, with the ``.fam`` and the ``.bim`` beside it as its labels."""
    if path.read(0, 3) != _BED_START:
        raise InputError(
            f"{path.name} is not a PLINK .bed file with one marker after another; if it is from an "
            "old PLINK, write it again with --make-bed"
        )
    stem, name = path.fs_path[:-3], path.name[:-3]
    fam, bim = (DataPath(path.fs, stem + ending, name + ending) for ending in ("fam", "bim"))
    with unchanged([fam, bim]):
        people, markers = _read_labels(fam, _FAM, budget), _read_labels(bim, _BIM, budget)
    shape = len(markers), -(-len(people) // PER_BYTE)
    if path.size() != (size := len(_BED_START) + shape[0] * shape[1]):
        raise InputError(
            f"{path.name} has {path.size():,} bytes, but the {len(people):,} people of {fam.name} "
            f"and the {len(markers):,} markers of {bim.name} take {size:,}"
        )
    bits = RawArray(path, shape, np.dtype(np.uint8), len(_BED_START))
    # Each band of people is a pass over the file, so there are only enough for a few threads.
    bits.chunk_edges = None, grouped_edges(None, shape[1], max(shape[1] // 8 + 1, 1024))
    source = _packed(bits, len(people), path.name)
    return _labelled(source, people, markers.drop(columns="CM"), path.name, options)


def _read_labels(path: DataPath, columns: dict[str, Any], budget: Budget) -> pd.DataFrame:
    if not path.exists():
        raise InputError(f"{path.name} does not exist, and a .bed file needs its .bim and .fam")
    require_room(12 * path.size(), path.name, budget)
    with faults.reading(path.name), path.open() as file:
        dtypes = dict(enumerate(columns.values()))
        table = pd.read_csv(file, sep=r"\s+", header=None, dtype=dtypes, na_filter=False, quoting=3)
    if table.shape[1] < len(columns):
        raise InputError(f"{path.name} has {table.shape[1]} columns, and not {', '.join(columns)}")
    return table.iloc[:, : len(columns)].set_axis(list(columns), axis=1)  # as PLINK does


def read_vcf_zarr(
    find: Callable[[str], Stored | None], attrs: Mapping[str, Any], name: str, options: ReadOptions
) -> Labelled:
    """Read a store or a dataset that follows the VCF Zarr standard. ``find`` gives its arrays."""

    def array(path: str) -> Stored:
        if (found := find(path)) is None:
            raise InputError(f"{name} has call_genotype but no {path}, which VCF Zarr needs")
        return found

    def text(path: str) -> Array:
        values = array(path).whole()
        return (values.astype(str) if values.dtype.kind == "S" else values).astype(object)

    calls, contigs = array("call_genotype"), attrs.get("contigs")  # as early versions have them
    contigs = text("contig_id") if contigs is None else np.array(contigs, object)
    if len(array("variant_allele").shape) != 2:
        raise InputError(f"{name} has its alleles run together; open it with sgkit.load_dataset")
    ref, *alternatives = text("variant_allele").T
    alt = alternatives[0] if alternatives else np.full(len(ref), ".", object)
    for more in alternatives[1:]:
        alt[more != ""] += "," + more[more != ""]
    markers = {
        "CHROM": pd.Categorical(contigs[array("variant_contig").whole()]),
        "ID": text("variant_id") if find("variant_id") else ".",
        "POS": array("variant_position").whole().astype(int),
        "ALT": pd.Categorical(np.where(alt == "", ".", alt)),
        "REF": pd.Categorical(ref),
    }
    people, counts = pd.DataFrame({"IID": text("sample_id")}), _AlleleCounts(calls)
    if (len(ref), len(people)) != calls.shape[:2] or calls.dtype.kind != "i":
        raise InputError(f"call_genotype in {name} is not integers, by variants and samples")
    if counts.packs:
        source = _packed(counts, len(people), name)
    else:
        stored = transposed(Flattened(counts, name=name, as_stored=True))
        source = Narrow(stored, Widening(np.dtype(np.float32), _with_gaps), stored.shape)
    return _labelled(source, people, pd.DataFrame(markers), name, options)


class _AlleleCounts(Stored):
    """Counts the alleles above 0 in ``calls``, whose shape is (markers, people, ploidy).

    A call with any missing allele is ``_GAP``. Up to a ploidy of 2, it ``packs`` four to a byte.
    """

    def __init__(self, calls: Stored) -> None:
        self.calls, self.dtype = calls, np.dtype(np.uint8)
        self.resident, self.remote = calls.resident, calls.remote
        self.packs = calls.shape[2] <= 2
        self.per_byte = step = PER_BYTE if self.packs else 1
        self.shape = calls.shape[0], -(-calls.shape[1] // step)
        markers, people = calls.chunk_edges[:2]
        if people is not None:
            people = np.union1d(people[people % step == 0] // step, self.shape[1:])
        self.chunk_edges = markers, people

    def read(self, box: Box) -> Array:
        out = np.empty([length(span) for span in box], self.dtype)
        for span in self._pieces(box):
            calls = self.calls.read(self._box_of_calls(box[0], span))
            columns = slice(span.start - box[1].start, span.stop - box[1].start)
            for rows in spans(regular_edges(len(calls), 2**17 // length(span))):
                counts = _counted(calls[rows])
                if self.packs:
                    counts = _TO_PLINK.take(pack(np.minimum(counts, 3)))
                out[rows, columns] = counts
        return out

    def footprint(self, box: Box) -> int:
        boxes = (self._box_of_calls(box[0], span) for span in self._pieces(box)[:2])
        return self.nbytes(box) + max(map(self.calls.footprint, boxes), default=0)

    def _pieces(self, box: Box) -> list[slice]:
        return pieces(self.chunk_edges[1], box[1], 2**21 // max(length(box[0]), 1) // self.per_byte)

    def _box_of_calls(self, markers: slice, span: slice) -> Box:
        _, people, ploidy = self.calls.shape
        stop = min(span.stop * self.per_byte, people)
        return markers, slice(span.start * self.per_byte, stop), slice(0, ploidy)


def _counted(calls: Array) -> Array:
    alleles = [np.ascontiguousarray(calls[:, :, i]) for i in range(calls.shape[2])]
    counts, gaps = np.zeros(calls.shape[:2], np.uint8), alleles[0] == _PADDING
    for allele in alleles:
        counts += allele > 0
        gaps |= allele == _MISSING
    return np.asarray(counts | gaps.view(np.uint8) * np.uint8(_GAP))


def _with_gaps(counts: Array) -> Array:
    return np.where(counts == _GAP, np.float32(np.nan), counts)


def _packed(bits: Stored, people: int, name: str) -> Source:
    """Return people by markers, from ``bits`` that have a row for each marker."""
    stored = transposed(Flattened(bits, name=name, as_stored=True))
    widening = Widening(np.dtype(np.float32), axis=0)
    return Narrow(stored, widening, (people, bits.shape[0]))


def _labelled(
    source: Source, people: pd.DataFrame, markers: pd.DataFrame, name: str, options: ReadOptions
) -> Labelled:
    for option in ("rows", "missing"):
        if getattr(options, option) is not None:
            raise ParameterError(f"{option}= does not apply to the genotypes in {name}", option)
    if (unnamed := markers["ID"].isin([".", ""])).any():
        parts = markers.loc[unnamed, ["CHROM", "POS", "REF", "ALT"]].astype(str)
        markers["ID"] = markers["ID"].mask(unnamed, parts.pop("CHROM").str.cat(parts, ":"))
    other = markers["CHROM"].str.fullmatch(_NOT_AUTOSOMES, case=False).astype(bool)
    markers["autosome"] = ~other & (markers["POS"] >= 0)  # PLINK skips a negative position.
    return Labelled(source, Axis(len(people), table=Held(people)), _marker_axis(markers), name)


def _marker_axis(markers: pd.DataFrame) -> Axis:
    return Axis(len(markers), made_unique(markers["ID"].tolist()), Held(markers))


def joined_chromosomes(parts: Sequence[Labelled]) -> list[Labelled]:
    """Put genotypes side by side, if they are of the same people. Others are left to be stacked."""
    first = parts[0]
    if not all(REFERENCE in x.columns.titles and "IID" in x.rows.titles for x in parts):
        return list(parts)
    people, markers = first.rows.frame()["IID"], [x.columns.frame() for x in parts]
    if other := next((x for x in parts if not people.equals(x.rows.frame()["IID"])), None):
        if set(other.columns.headings()).isdisjoint(first.columns.headings()):
            raise InputError(
                f"{other.name} has other markers than {first.name}, so it needs the same people in "
                "the same order"
            )
        return list(parts)
    source = transposed(Stacked([transposed(x.source) for x in parts]))
    columns = _marker_axis(pd.concat(markers, ignore_index=True))
    name = f"{first.name} and {len(parts) - 1} more"
    return [replace(first, source=source, columns=columns, name=name)]
