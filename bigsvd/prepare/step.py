"""The base class of preparation steps, which other packages may also subclass."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block
from bigsvd.blocks.views import Transformed
from bigsvd.execution.budget import Budget
from bigsvd.options.fitting import FitOptions

Stored = tuple[dict[str, Any], dict[str, Any]]
"""Attributes for a saved model, and arrays for it as ``{name: (dimensions, values)}``."""


@dataclass(frozen=True, eq=False)
class Step:
    """A change to the rows before they are decomposed, which the model repeats on new rows.

    Most steps need only ``forward``, and perhaps ``learn`` and ``backward``. One that needs the
    labels, or drops columns, overrides ``apply``, ``invert`` and ``planned`` in their place.
    """

    name: str
    setting: Any
    """The value that the user gave for it, or True if it was only named."""
    options: FitOptions
    state: Mapping[str, Any] = field(default_factory=dict)
    """The arrays that ``learn`` returned. They are saved with the model."""
    centered: bool = True
    """Whether the fit is ``pca``, and not ``svd``."""

    order = 65
    """Steps run from low to high: normalize is 20, log1p 30, features 40, anomaly 50, clip 70."""
    keeps_sparse = False
    """Whether ``forward`` takes sparse blocks as they are. Otherwise it gets dense ones."""
    whole_rows = False
    """Whether ``forward`` and ``backward`` need blocks that have every column."""
    scales = False
    """Whether the step carries out ``scale=True`` itself, because it acts on scaled values."""

    def held_bytes(self, shape: tuple[int, int]) -> int:
        """Return the memory that the step holds while a matrix of this shape is decomposed."""
        return 0

    def copies(self) -> float:
        """Return the working memory of ``forward`` beside its result, as a multiple of that."""
        return 2

    def learn(self, data: Labelled, budget: Budget) -> dict[str, Any]:
        """Read what the step needs to know from the rows being fitted, and return its ``state``."""
        return {}

    def forward(self, block: Block, rows: slice, columns: slice) -> Block:
        """Return the prepared cells of these ``rows`` and ``columns``. Never write to ``block``."""
        raise NotImplementedError(f"the step {self.name} defines neither forward nor apply")

    def backward(self, block: Array, rows: slice, columns: slice) -> Array:
        """Undo ``forward`` on a dense block. Without it, rebuilt rows stay as this step gives."""
        raise NotImplementedError

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        """Return the fitted step, and ``data`` as it prepares them."""
        fitted = replace(self, state=self.learn(data, budget))
        return fitted, fitted.apply(data, budget)

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        """Return a lazy view of ``data``, prepared."""
        return self.planned(data)

    def planned(self, data: Labelled) -> Labelled:
        """Return a view that costs what the result of ``apply`` does, without reading anything."""
        traits = (self.keeps_sparse, self.whole_rows, self.copies())
        return replace(data, source=Transformed(data.source, self.forward, *traits))

    def for_rows(self, data: Labelled, budget: Budget) -> Step:
        """Return the step with whatever it must remember of these very rows to invert them."""
        return self

    def invert(self, data: Labelled, budget: Budget) -> Labelled | None:
        """Return a lazy view of rebuilt rows with the step undone, or None if it cannot be."""
        if type(self).backward is Step.backward:
            return None
        view = Transformed(data.source, self.backward, False, self.whole_rows, self.copies())
        return replace(data, source=view)

    def update(self, data: Labelled, weight: float, budget: Budget) -> tuple[Step, Labelled, Array]:
        """Take in new rows as the last step, after old ones of total ``weight``.

        Return the step for all the rows, the new rows prepared, and *links* of shape (any, n):
        rows whose scatter, added to that of the old and the new rows, makes up for the change.
        By default, the step goes on preparing rows as it did.
        """
        prepared = self.apply(data, budget)
        return self.observe(data, weight, budget), prepared, np.empty((0, prepared.columns.size))

    def observe(self, data: Labelled, weight: float, budget: Budget) -> Step:
        """Return a step that prepares rows as this one does, with new rows noted for ``staleness``.

        ``weight`` is the total weight of the old rows.
        """
        return self

    def staleness(self, axes: Array, values: Array) -> Array:
        """Estimate how far the singular ``values``, shape (k,), are off for lack of a new ``fit``.

        ``axes``, shape (k, n), turns the rows that this step gives into scores.
        """
        return np.zeros(len(values))

    @property
    def divisors(self) -> Array | None:
        """What a step that ``scales`` leaves for the decomposition to divide the columns by."""
        return None

    @property
    def kept(self) -> Array | None:
        """The positions of the columns that the step passes on, if it drops others."""
        return None

    @property
    def surplus(self) -> Array | None:
        """After ``update``, any link, shape (n,), whose scatter is to be taken out, not added."""
        return None

    def identity(self) -> tuple[object, ...]:
        """Return the values that go into the model's id."""
        return (self.name, repr(self.setting), *(self.state[key] for key in sorted(self.state)))

    def stored(self) -> Stored:
        prefix, arrays = f"step_{self.name}", {}
        for key, values in self.state.items():
            dimensions = [f"{prefix}_{key}_{axis}" for axis in range(np.ndim(values))]
            arrays[f"{prefix}_{key}"] = (dimensions, values)
        return ({prefix: list(self.state)} if self.state else {}), arrays

    def restore(self, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        """Return the ``state`` that ``stored`` put in a saved model."""
        prefix = f"step_{self.name}"
        return {key: arrays[f"{prefix}_{key}"] for key in attrs.get(prefix, ())}
