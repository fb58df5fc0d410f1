"""The verbs: what each takes, what it does, and how it plans itself.

A function's docstring is its command's help. Heavy libraries are imported only inside functions,
so that ``--help`` is instant. The result's type is named in quotes, and becomes ``Verb.gives``.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from annotated_types import Ge, Gt, Le, Len, Lt

from bigsvd.errors import ParameterError
from bigsvd.options import Count, options_from
from bigsvd.options.fitting import FitOptions
from bigsvd.options.imputing import ImputeOptions, LandMask
from bigsvd.options.reading import ReadOptions, WithCategories
from bigsvd.options.writing import WriteOptions
from bigsvd.verbs.plans import Call, Plan, plan_copy, plan_one_sweep
from bigsvd.verbs.verb import Data, Fitted, Verb, verb

if TYPE_CHECKING:
    from bigsvd.decompose.compression import Compressed
    from bigsvd.decompose.model import Decomposition
    from bigsvd.execution.budget import Budget
    from bigsvd.imputation.imputer import Imputer
    from bigsvd.imputation.result import Imputation
    from bigsvd.matrix import Matrix
    from bigsvd.matrix.description import Info
    from bigsvd.reports.page import Report

T = TypeVar("T")
Ids = list[Any] | int | str | None


@verb(plan=lambda call: plan_copy(call.input), only_opens=True)
def read(path: Data) -> "Matrix":
    """Open a file, a store, many of them, or an array, as a lazy matrix."""
    return path


@Verb
def info(input: Data, budget: "Budget") -> "Info":
    """Show a matrix's shape, dtype, chunks, size, labels and gaps."""
    from bigsvd.matrix.description import surveyed

    return replace(surveyed(input.data, budget), attrs=input.attrs)


@Verb
def convert(
    input: Data,
    output: Annotated[str | Path, "Where to write; the extension names the format."],
    form: WriteOptions,
    reading: ReadOptions,
    chunks: Annotated[
        Count | Annotated[list[Count], Len(1, 2)] | None,
        "The rows, or rows and columns, of a zarr chunk. Default: what reads fastest.",
    ] = None,
    overwrite: Annotated[bool, "Replace a file even if bigsvd did not write it."] = False,
) -> "Info":
    """Stream a matrix into well-chunked zarr, or into another format."""
    from bigsvd.matrix import as_matrix
    from bigsvd.matrix.description import describe

    storage = reading.storage_options
    given = describe(input.data)  # before the write, which may replace the input
    input.write(output, **vars(form), chunks=chunks, overwrite=overwrite, storage_options=storage)
    if not str(output).rstrip("/").lower().endswith(".zarr"):
        return replace(given, name=str(output), chunks=(None, None))
    return describe(as_matrix(output, ReadOptions(storage_options=storage)).data)


@verb(plan=lambda call: plan_copy(generate(**call.arguments)))  # type: ignore[has-type]
def generate(
    rows: Annotated[int, Ge(2), "The number of rows."] = 100_000,
    columns: Annotated[Count, "The number of columns."] = 100,
    rank: Annotated[
        Count | None,
        "The number of singular values that are not zero. Default: 100, or all there can be.",
    ] = None,
    decay: Annotated[float, Ge(0), "Component i has a deviation of 10 * i**-decay."] = 0.6,
    singular_values: Annotated[
        list[Annotated[float, Gt(0)]] | None, "The spectrum itself, in place of rank and decay."
    ] = None,
    mean: Annotated[float, "Added to every cell; the spectrum is then that of pca."] = 0.0,
    gaps: Annotated[float, Ge(0), Lt(1), "The share of cells to leave missing."] = 0.0,
    dtype: Annotated[Literal["float32", "float64"], "The type of the cells."] = "float32",
    seed: Annotated[int, Ge(0), "Seed of the components and the gaps."] = 0,
) -> "Matrix":
    """Make a matrix of any size with a known spectrum, to try a method or to size a cluster.

    The matrix is lazy until written. ``attrs["singular_values"]`` holds its spectrum.
    """
    import numpy as np

    from bigsvd.blocks.labels import Labelled
    from bigsvd.blocks.synthetic import Synthetic
    from bigsvd.matrix import Matrix

    most = min(rows - 1, columns)
    count = len(singular_values) if singular_values else rank or min(most, 100)
    if count > most:
        limit = f"the {most} that {rows} centred rows of {columns} allow"
        raise ParameterError(f"rank={count} is more than {limit}", "rank")
    values = 10 * np.sqrt(rows - 1) * np.arange(1.0, count + 1) ** -decay
    if singular_values:
        values = np.sort(singular_values)[::-1]
    source = Synthetic((rows, columns), values, dtype, mean, gaps, seed)
    data = Labelled.plain(source, "the generated matrix")
    return Matrix(data, {"singular_values": values.tolist()})


def _plan_fit(call: Call, center: bool = False, with_rows: bool = False) -> Plan:
    """Plan a fit that stores its components, and if ``with_rows``, each row's scores."""
    from bigsvd.decompose.fitting import plan_fit

    (m, n), options = call.input.shape, options_from(FitOptions, call.arguments)
    fit = plan_fit(call.input, options, center, call.budget)
    asked = options.rank if isinstance(options.rank, int) else None
    rank = call.rank or asked or min(fit.estimate.capacity, m, n)
    stored = rank * (m + n if with_rows else n) * call.input.dtype.itemsize
    return Plan(fit.method, fit.passes, fit.memory, fit.orientation.disk + stored)


@verb(plan=_plan_fit, update="absorb")
def svd(input: Data, options: FitOptions, budget: "Budget") -> "Decomposition":
    """Find the largest singular values of a matrix, and their vectors."""
    from bigsvd.decompose.fitting import fit

    return fit(input, options, center=False, budget=budget)


@verb(plan=partial(_plan_fit, center=True), update="absorb")
def pca(input: Data, options: FitOptions, budget: "Budget") -> "Decomposition":
    """Find the principal components: the SVD of the centred matrix."""
    from bigsvd.decompose.fitting import fit

    return fit(input, options, center=True, budget=budget)


@verb(plan=partial(_plan_fit, with_rows=True))
def compress(input: Data, options: FitOptions, budget: "Budget") -> "Compressed":
    """Keep a matrix as its leading factors, which read opens as a lazy matrix."""
    from bigsvd.decompose.compression import Compressed
    from bigsvd.decompose.fitting import fit

    if name := next((x for x in options.step_settings() if x != "gaps"), None):
        parameter = "steps" if name in (options.steps or ()) else name
        raise ParameterError(f"compress cannot undo {name}, so it does not take it", parameter)
    return Compressed(fit(input, options, center=False, budget=budget), input)


@Verb
def update(
    input: Data,
    model: Fitted,
    forget: Annotated[float, Gt(0), Le(1), "The weight of the rows seen so far."] = 1.0,
) -> "Decomposition":
    """Add new rows to a model, without reading the old ones."""
    return _decomposition(model).update(input, forget)


@verb(plan=lambda call: plan_one_sweep(call, call.rank))
def transform(input: Data, model: Fitted) -> "Matrix":
    """Project rows onto a model's components, giving their scores."""
    return _decomposition(model).transform(input)


@Verb
def inverse_transform(input: Data, model: Fitted) -> "Matrix":
    """Turn scores back into rows."""
    return _decomposition(model).inverse_transform(input)


@verb(plan=lambda call: plan_one_sweep(call, call.input.shape[1]))
def reconstruct(input: Data, model: Fitted) -> "Matrix":
    """Rebuild rows from a model's components alone."""
    return _decomposition(model).reconstruct(input)


@verb(plan=lambda call: plan_one_sweep(call, call.rank))
def left_vectors(input: Data, model: Fitted) -> "Matrix":
    """Give the left singular vectors: scores divided by the singular values."""
    return _decomposition(model).left_vectors(input)


@verb(plan=lambda call: Plan(None, 0, None, None))
def patterns(model: Fitted) -> "Matrix":
    """Give a model's components in the data's units, for a score of one standard deviation."""
    return _decomposition(model).patterns


def _plan_impute(call: Call) -> Plan:
    """Plan a fit and the storing of the filled matrix. With a model, there is only one pass."""
    from bigsvd.imputation.planning import plan_impute

    m, n = call.input.shape
    if call.has_model or (m and not n):  # The width of a table of categories is not yet known.
        return plan_one_sweep(call, n)
    options = options_from(ImputeOptions, call.arguments)
    passes, memory, scratch = plan_impute(call.input, options, call.budget)
    return Plan(options.method, passes, memory, scratch + m * n * call.input.dtype.itemsize, (m, n))


@verb(plan=_plan_impute, reading=WithCategories, update="apply")
def impute(
    input: Data,
    options: ImputeOptions,
    budget: "Budget",
    model: Fitted = None,
    land_mask: LandMask = None,
) -> "Imputation":
    """Fill the gaps in a matrix; with a model, by that model and with no refit."""
    from bigsvd.imputation.timeline.arranging import as_column
    from bigsvd.imputation.wrappers.tables import apply_to_table, fit_table

    if model is None:
        if (column := as_column(input.data)) is not input.data:
            input = type(input)(column)
        return fit_table(input, options, budget, land_mask)
    for name, value in (vars(options) | {"land_mask": land_mask is not None or None}).items():
        if name not in ("seed", "ordered", "series") and value != getattr(
            ImputeOptions, name, None
        ):
            raise ParameterError(f"{name} is fixed by the model; leave it or the model out", name)
    return apply_to_table(input, _imputer(model), options, budget.reserved)


@verb(needs_gaps=True)
def predict(
    input: Data,
    model: Fitted,
    pairs: Annotated[Path | object, "A table whose first two columns name a row and a column."],
) -> "Matrix":
    """Give the expected value at some (row, column) pairs of a matrix of ratings."""
    return _imputer(model).predict(input, pairs)


def _plan_lists(call: Call) -> Plan:
    from bigsvd.verbs.ranking import plan_lists

    return plan_lists(call)


@verb(plan=_plan_lists, needs_gaps=True, gives_model=True)
def recommend(
    input: Data,
    budget: "Budget",
    model: Fitted = None,
    top: Annotated[Count, "How many for each user."] = 10,
    users: Annotated[Ids, "List only for these users. An unknown one gets popular items."] = None,
    seed: Annotated[int, Ge(0), "Seed of the fit, where no model is given."] = 0,
) -> "Matrix":
    """List the unseen items (columns) that each user (row) is most likely to choose and to like.

    The model may come from recommend, impute or svd. With none, one is fitted on the input.
    """
    from bigsvd.verbs import ranking

    if model is None and ranking.has_ratings(input, seed, budget):
        model = impute(input, ordered=False, seed=seed)
    return ranking.recommended(input, model, top, users, seed, budget)


@verb(plan=_plan_lists, needs_gaps=True)
def similar(
    budget: "Budget",
    input: Data = None,  # type: ignore[assignment]
    model: Fitted = None,
    top: Annotated[Count, "How many for each item."] = 10,
    items: Annotated[Ids, "List only for these items."] = None,
    seed: Annotated[int, Ge(0), "Seed of the fit, where no model is given."] = 0,
) -> "Matrix":
    """List the items (columns) that are most like each item, by who chose and liked them.

    The model may come from recommend, impute or svd. With none, one is fitted on the input.
    """
    from bigsvd.verbs.ranking import most_similar

    return most_similar(input, model, top, items, seed, budget)


@Verb
def report(
    model: Fitted,
    input: Data = None,  # type: ignore[assignment]
    imputer: Annotated[Any, "The imputer that filled the input's gaps for the model."] = None,
    color: Annotated[
        Any,
        "The label to colour rows by. Default: the first that makes a few groups, or a date.",
    ] = None,
    color_file: Annotated[
        Path | None, "A table that holds that label: a header, then a line for each row."
    ] = None,
    title: Annotated[str | None, "The page's heading."] = None,
    history: Annotated[
        list[dict[str, Any]] | None, "Each night's drift; a pipeline passes its own."
    ] = None,
    health: Annotated[
        dict[str, Any] | None,
        "Each sensor's state by night; a pipeline passes its own.",
    ] = None,
) -> "Report":
    """Show a decomposition, an imputation or recommendations as one self-contained web page.

    With the input too, it shows the rows: their scores, the oddest, and where the gaps are.
    """
    from bigsvd.decompose.compression import Compressed
    from bigsvd.imputation.imputer import Imputer
    from bigsvd.imputation.result import Imputation
    from bigsvd.recommendation.lists import Lists
    from bigsvd.recommendation.ranker import Ranker
    from bigsvd.reports.report import build_ranking_report, build_report

    if isinstance(model := model.model if isinstance(model, Lists) else model, Ranker):
        return build_ranking_report(model, title)
    if isinstance(model, Compressed):
        input, model = model.input if input is None else input, model.model
    if imputer is None and isinstance(model, Imputer | Imputation):
        model, imputer = None, model
    else:
        model = _decomposition(model, "svd, pca or impute" if imputer is None else "svd or pca")
    if isinstance(imputer, Imputation):
        input, imputer = imputer.input if input is None else input, imputer.scored
    elif imputer is not None:
        imputer = _of_type(imputer, Imputer, "imputer", "impute")
    if (color is not None or color_file) and (input is None or model is None):
        raise ParameterError("color needs the input, and a model from svd or pca", "color")
    return build_report(model, imputer, input, color, color_file, title, history, health)


def _decomposition(model: Any, verbs: str = "svd or pca") -> "Decomposition":
    from bigsvd.decompose.model import Decomposition

    return _of_type(model, Decomposition, "model", verbs)


def _imputer(model: Any) -> "Imputer":
    from bigsvd.imputation.imputer import Imputer
    from bigsvd.imputation.result import Imputation

    model = model.model if isinstance(model, Imputation) else model
    return _of_type(model, Imputer, "model", "impute")


def _of_type(value: Any, kind: type[T], parameter: str, verbs: str) -> T:
    """Return ``value`` if it is a ``kind``, or raise an error naming the ``verbs`` that give it."""
    if not isinstance(value, kind):
        message = f"{parameter} should come from {verbs}, but is of type {type(value).__name__}"
        raise ParameterError(message, parameter)
    return value
