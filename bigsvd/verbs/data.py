"""The verbs that get a matrix in, describe it, and store it."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Len

from bigsvd.options.reading import ReadOptions
from bigsvd.verbs.plans import plan_copy
from bigsvd.verbs.verb import Data, Verb, verb

if TYPE_CHECKING:
    from bigsvd.execution.budget import Budget
    from bigsvd.matrix import Matrix
    from bigsvd.matrix.description import Info

Count = Annotated[int, Ge(1)]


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

    storage, given = reading.storage_options, describe(input.data)  # the output may replace it
    input.write(output, chunks=chunks, overwrite=overwrite, storage_options=storage)
    if not str(output).rstrip("/").lower().endswith(".zarr"):
        return replace(given, name=str(output), chunks=(None, None))
    return describe(as_matrix(output, ReadOptions(storage_options=storage)).data)
