"""The verb that makes a test matrix."""

from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Ge, Gt, Lt

from bigsvd.errors import ParameterError
from bigsvd.verbs.plans import Call, Plan, plan_copy
from bigsvd.verbs.verb import verb

if TYPE_CHECKING:
    from bigsvd.matrix import Matrix


def _plan(call: Call) -> Plan:
    return plan_copy(generate(**call.arguments))


@verb(plan=_plan)
def generate(
    rows: Annotated[int, Ge(2), "The number of rows."] = 100_000,
    columns: Annotated[int, Ge(1), "The number of columns."] = 100,
    rank: Annotated[
        Annotated[int, Ge(1)] | None,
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
        raise ParameterError(
            f"rank={count} is more than the {most} that {rows} centred rows of {columns} allow",
            "rank",
        )
    values = 10 * np.sqrt(rows - 1) * np.arange(1.0, count + 1) ** -decay
    values = np.sort(singular_values)[::-1] if singular_values else values
    source = Synthetic((rows, columns), values, dtype, mean, gaps, seed)
    data = Labelled.plain(source, "the generated matrix")
    return Matrix(data, {"singular_values": values.tolist()})
