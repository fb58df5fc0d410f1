"""What the loop needs of a model, and of a way of fitting one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from bigsvd.blocks.source import Array, Block, Source
from bigsvd.execution.planner import Cost, Schedule


class Model(Protocol):
    """A frozen dataclass of arrays, which keeps nothing for each row."""

    @property
    def rank(self) -> int: ...

    def take(self, columns: slice | Array) -> Any: ...

    def filling_bytes(self, rows: int, columns: int) -> int:
        """The memory that ``estimate`` takes, other than for copies of the block."""

    def estimate(self, block: Array, spread: bool) -> Array:
        """Each gap's expected value or, with ``spread``, its variance. Other cells are junk."""

    def at(self, block: Block, rows: Array, columns: Array, spread: bool) -> Array:
        """``estimate`` at these gaps alone."""


@dataclass(frozen=True, eq=False)
class Sweeps:
    """A standardised matrix, ready to be swept many times."""

    source: Source
    schedule: Schedule
    wide: bool
    """Whether ``source`` is the transpose, so that its blocks are blocks of columns."""
    title: str = ""


class Method(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def rank(self) -> int: ...

    def cost(self, source: Source, wide: bool) -> Cost:
        """Of sweeping ``source``, which is the transpose if ``wide``."""

    def start(self, sample: Block, simpler: Any | None) -> Any | None:
        """A first model of ``sample``, perhaps grown from a ``simpler`` one of the same kind."""

    def refit(self, model: Any, data: Sweeps) -> Any:
        """One round: fill the gaps by ``model``, and fit a new model to the result."""

    @property
    def restore(self) -> Callable[[dict[str, Array]], Any]:
        """Makes again the model that gave these ``arrays_of``."""


def arrays_of(model: Any) -> dict[str, Array]:
    return {field.name: np.asarray(getattr(model, field.name)) for field in fields(model)}
