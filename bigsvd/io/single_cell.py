"""Labels single-cell matrices, in AnnData's layout or 10x Genomics's: cells by genes.

AnnData describes the cells in a table ``obs`` and the genes in a table ``var``. 10x's barcodes and
features become the same two tables, under the names that scanpy's readers give them.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bigsvd.blocks.align import made_unique
from bigsvd.blocks.labels import UNNAMED, Axis, Held, Labelled
from bigsvd.blocks.source import Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import InputError, log
from bigsvd.execution.budget import Budget
from bigsvd.io.choosing import with_columns
from bigsvd.io.faults import library
from bigsvd.io.formats import extension, tenx_samples
from bigsvd.io.market import read_market
from bigsvd.io.stamps import unchanged
from bigsvd.io.variables import choose_variable, no_such_variable
from bigsvd.options.reading import ReadOptions, listed
from bigsvd.paths import DataPath

_GENES = "Gene Expression"


def choose_matrix(wanted: str | None, paths: list[str], name: str) -> str:
    """Return the path of AnnData's ``X``, or of the layer, embedding or ``raw`` in ``wanted``."""
    paths = [x for x in paths if x.startswith(("X", "raw/X", "layers/", "obsm/"))]
    wanted = wanted or "X"
    for path in (wanted, f"layers/{wanted}", f"obsm/{wanted}", f"{wanted}/X"):
        if path in paths:
            return path
    raise no_such_variable(wanted, paths, name)


def with_stored_annotations(
    source: Source, element: Callable[[str], Any], path: str, name: str
) -> Labelled:
    """Label the matrix at ``path`` in a stored AnnData, whose groups ``element`` returns."""
    read = library("anndata", "anndata").io.read_elem
    with warnings.catch_warnings(action="ignore"):  # one for each column of an older file
        var_path = "raw/var" if path == "raw/X" else "var"
        var = None if path.startswith("obsm/") else read(element(var_path))
        return annotated(source, read(element("obs")), var, name)


def annotated(source: Source, obs: pd.DataFrame, var: pd.DataFrame | None, name: str) -> Labelled:
    """Label the rows of ``source`` by ``obs``, and its columns by ``var`` if there is one."""
    rows, columns = Axis(len(obs), table=Held(_with_index(obs))), Axis(source.shape[1])
    if var is not None:
        columns = Axis(len(var), made_unique(list(var.index)), Held(_with_index(var)))
    if (rows.size, columns.size) != source.shape:
        raise InputError(f"{name} is damaged: obs and var do not fit its shape {source.shape}")
    return Labelled(source, rows, columns, name)


def with_tenx_labels(source: Source, group: Any, name: str, options: ReadOptions) -> Labelled:
    """Label the counts in an HDF5 ``group``: version 3's ``matrix``, or a genome of version 2."""
    features = group.get("features", group)
    titles = {"name": "name", "gene_names": "name", "id": "gene_ids", "genes": "gene_ids"}
    titles |= {"feature_type": "feature_types", "genome": "genome"}
    if "gene_id" in features:  # the features are probes, several for each gene
        titles |= {"id": "probe_ids", "gene_id": "gene_ids"}
    stored = {title: features[key][:] for key, title in titles.items() if key in features}
    table = {title: [x.decode() for x in column] for title, column in stored.items()}
    barcodes = [x.decode() for x in group["barcodes"][:]]
    return _tenx_counts(source, barcodes, pd.DataFrame(table), name, options)


def read_tenx_folder(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    """Read ``matrix.mtx`` with its barcodes and features. ``variable=`` picks one of many."""
    samples = tenx_samples(path.children())
    sample = choose_variable(options.variable, list(samples), path.name)
    matrix, barcodes, features = (path / name for name in samples[sample])
    with unchanged([matrix, barcodes, features]):
        source = transposed(read_market(matrix, options, budget).source)
        table, cells = _read_tsv(features), list(_read_tsv(barcodes)[0])
    genes = pd.DataFrame({"name": table.get(1, table[0]), "gene_ids": table[0]})
    if 2 in table:
        genes["feature_types"] = table[2]
    return _tenx_counts(source, cells, genes, path.name, options)


def _tenx_counts(
    source: Source, barcodes: list[str], features: pd.DataFrame, name: str, options: ReadOptions
) -> Labelled:
    """Label the counts. Like scanpy, keep only the genes, unless ``columns`` asks for others."""
    if source.shape != (len(barcodes), len(features)):
        raise InputError(
            f"{name} has {len(barcodes)} barcodes and {len(features)} features, which do not fit "
            f"its counts of {source.shape[0]} cells and {source.shape[1]} features"
        )
    features = features.set_index("name").rename_axis(None)
    data = annotated(source, pd.DataFrame(index=barcodes), features, name)
    types = features.get("feature_types", pd.Series([_GENES]))
    is_gene = types == _GENES
    if is_gene.all() or not is_gene.any():
        return data
    wanted, names = set(map(str, listed(options.columns))), np.asarray(data.columns.names)
    if any(x.startswith("feature_types=") for x in wanted) or wanted & {*names[~is_gene]}:
        return data
    others = list(types[~is_gene].unique())
    log.info(
        "left out the %d features of %s that are %s; columns='feature_types=%s' reads them",
        *((~is_gene).sum(), name, " or ".join(others), others[0]),
    )
    return with_columns(data, list(map(bool, is_gene)))


def _read_tsv(path: DataPath) -> pd.DataFrame:
    with path.open(extension(path.name)[1]) as file:
        return pd.read_csv(file, sep="\t", header=None, dtype=str, na_filter=False)


def _with_index(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with its index as the first column, unless a column has that name."""
    key = table.index.name or UNNAMED
    return table.reset_index(drop=key in table.columns, names=None if key in table.columns else key)
