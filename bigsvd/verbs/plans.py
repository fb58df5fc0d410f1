"""What a verb predicts about a call before it reads any cell: the question and the answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bigsvd.execution.budget import Budget
    from bigsvd.matrix import Matrix


@dataclass(frozen=True)
class Call:
    """A call of a verb that is yet to be made."""

    name: str
    """What an error calls it, if it does not fit in the budget."""
    input: Matrix
    """The input, or a stand-in of its shape. None for a verb that takes no input."""
    arguments: Mapping[str, Any]
    """The checked arguments, other than the input and the model."""
    budget: Budget
    has_model: bool = False
    """Whether it is given a fitted model."""
    rank: int | None = None
    """The rank of the model that it applies or continues, if that is known."""


@dataclass(frozen=True)
class Plan:
    """The cost of a call and of storing its result. A figure is None where it is not known."""

    method: str | None
    passes: int
    memory: int | None
    """The predicted peak, in bytes."""
    disk: int | None
    """The bytes of the stored result and of scratch space."""
    shape: tuple[int, int] | None = None
    """The shape of the matrix that it gives, which has the input's dtype."""
    matrix: Matrix | None = None
    """That matrix itself, lazy, where it can be made without computing anything."""


def plan_one_sweep(call: Call, columns: int | None = None) -> Plan:
    """Plan a single pass that gives ``columns`` numbers for each row, or an unknown amount."""
    from bigsvd.blocks.narrow import in_strips
    from bigsvd.execution.orientation import orient
    from bigsvd.execution.planner import Cost, plan_sweep

    # Where bands of rows are heavy, a verb sums over blocks of columns, or stages a copy.
    source = in_strips(orient(call.input.data.source, call.budget, "prefer rows").direct)
    memory = plan_sweep(source, Cost(copies=2), call.budget, call.name).memory
    if columns is None:
        return Plan("sweep", 1, memory, None)
    rows = len(call.input)
    return Plan("sweep", 1, memory, rows * columns * call.input.dtype.itemsize, (rows, columns))


def plan_copy(matrix: Matrix) -> Plan:
    """Plan the storing of a lazy matrix as it is."""
    m, n = matrix.shape
    return Plan(None, 1, None, m * n * matrix.dtype.itemsize, matrix.shape, matrix)
