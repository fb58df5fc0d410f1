"""10x Genomics counts, from an HDF5 file or a folder, with cells as rows and genes as columns.

Labels have the names that scanpy's readers give them.
"""

from __future__ import annotations

import logging

import pandas as pd

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.io.anndata import annotated
from bigsvd.io.choosing import with_columns
from bigsvd.io.datasets import Dataset, choose, no_such_variable
from bigsvd.io.formats import extension, tenx_samples
from bigsvd.io.market import read_market
from bigsvd.io.paths import DataPath
from bigsvd.io.sparse import PARTS, compressed_source
from bigsvd.io.stamps import unchanged
from bigsvd.options.reading import ReadOptions, listed

log = logging.getLogger("bigsvd")
_GENES = "Gene Expression"
_TITLES = {
    "name": "name",
    "gene_names": "name",
    "id": "gene_ids",
    "genes": "gene_ids",
    "feature_type": "feature_types",
}
"""The arrays that describe the features, in versions 3 and 2, and what scanpy calls them."""


def read_tenx_group(dataset: Dataset, path: str, options: ReadOptions) -> Labelled:
    """Read the group ``matrix`` of a version 3 file, or a genome's group of a version 2 file."""
    group = dataset.element(path)
    parts = [found.array for part in PARTS if (found := dataset.variable(f"{path}/{part}"))]
    # Genes x cells, stored by columns, is cells x genes stored by rows.
    shape, missing = group["shape"][:][::-1], options.absent == "missing"
    source = compressed_source(parts, shape, dataset.name, absent_missing=missing)
    features = group.get("features", group)
    titles = _TITLES | {"genome": "genome"}
    if "gene_id" in features:  # the features are probes, several for each gene
        titles |= {"id": "probe_ids", "gene_id": "gene_ids"}
    table = {title: _text(features[key][:]) for key, title in titles.items() if key in features}
    barcodes = _text(group["barcodes"][:])
    return _counts(source, barcodes, pd.DataFrame(table), dataset.name, options)


def read_tenx_folder(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Read ``matrix.mtx`` with its barcodes and features. ``variable`` picks one of many."""
    samples = tenx_samples(place.children())
    if (sample := options.variable or choose(list(samples), place.name)) not in samples:
        raise no_such_variable(sample, list(samples), place.name)
    matrix, barcodes, features = (place / name for name in samples[sample])
    with unchanged([matrix, barcodes, features]):
        source = transposed(read_market(matrix, options, budget).source)
        table, cells = _tsv(features), list(_tsv(barcodes)[0])
    genes = pd.DataFrame({"name": table.get(1, table[0]), "gene_ids": table[0]})
    if 2 in table:
        genes["feature_types"] = table[2]
    return _counts(source, cells, genes, place.name, options)


def _counts(
    source: Source, barcodes: list[str], features: pd.DataFrame, name: str, options: ReadOptions
) -> Labelled:
    """Label the counts. Like scanpy, keep only the genes, unless ``columns`` asks for a type."""
    if source.shape != (len(barcodes), len(features)):
        raise InputError(
            f"{name} has {len(barcodes)} barcodes and {len(features)} features, which do not fit "
            f"its counts of {source.shape[0]} cells and {source.shape[1]} features"
        )
    features = features.set_index("name").rename_axis(None)
    data = annotated(source, pd.DataFrame(index=barcodes), features, name)
    types = features.get("feature_types", pd.Series([_GENES]))
    is_gene = types == _GENES
    by_type = any(str(x).startswith("feature_types=") for x in listed(options.columns))
    if by_type or is_gene.all() or not is_gene.any():
        return data
    others = list(types[~is_gene].unique())
    log.info(
        "left out the %d features of %s that are %s; columns='feature_types=%s' reads them",
        *((~is_gene).sum(), name, " or ".join(others), others[0]),
    )
    return with_columns(data, [bool(flag) for flag in is_gene])


def _tsv(place: DataPath) -> pd.DataFrame:
    with place.open(extension(place.name)[1]) as file:
        return pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False)


def _text(values: list[bytes]) -> list[str]:
    return [value.decode() for value in values]
