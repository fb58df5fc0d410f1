"""A fitted model of the gaps, and the result of imputing with one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Literal

import numpy as np

from bigsvd.blocks.align import aligned
from bigsvd.blocks.labels import Axis, Labelled, Quantity, require_same_quantity
from bigsvd.blocks.source import Array, Source
from bigsvd.execution.context import budget_for, using
from bigsvd.execution.orientation import by_rows
from bigsvd.imputation.filling import Filled, Filler, KnownRows
from bigsvd.imputation.method import arrays_of
from bigsvd.imputation.profile import Standardized, with_columns
from bigsvd.io.maps import as_row_of
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.models.diagnostics import GapDiagnostics
from bigsvd.models.identity import content_id, with_id
from bigsvd.options.running import RunOptions
from bigsvd.recommendation import ratings


@dataclass(frozen=True, eq=False)
class HiddenCells:
    """Some of the cells that the error was measured on, in the data's units."""

    columns: Array
    truth: Array
    guess: Array


@dataclass(frozen=True, eq=False, repr=False)
class Imputer:
    """It keeps nothing about the rows that it was fitted on, so it fills any rows alike."""

    filler: Filler
    columns: Axis
    mean: Array
    deviation: Array
    """Of each column's observed cells; NaN for a column that was left out."""
    trial: HiddenCells
    diagnostics: GapDiagnostics
    run_options: RunOptions = field(default_factory=RunOptions)
    quantity: Quantity | None = None
    """The variable and the unit of the fitted data, if it stated them."""

    @property
    def rank(self) -> int:
        return self.diagnostics.rank

    @cached_property
    def id(self) -> str:
        """A hash of everything that the fills and their standard errors depend on."""
        filler, units = self.filler, self.filler.units
        return content_id(
            self.columns,
            *arrays_of(filler.model).values(),
            *(self.mean, units.mean, units.unit, filler.low, filler.high),
            *(filler.deviation, filler.stretch, filler.least),
        )

    def fill(self, new_rows: Any) -> Matrix:
        """``new_rows`` with their gaps filled, lazily and with no refit."""
        with self.reading(new_rows) as data:
            return self.view(replace(data, source=by_rows(data.source, budget_for())), "filled")

    def predict(self, rated: Any, pairs: Any) -> Matrix:
        """The value at each (row, column) of ``pairs``, given the rows' cells in ``rated``."""
        with self.reading(rated, drop_unknown=True) as data:
            return ratings.predict(self, data, pairs, budget_for())

    def recommend(self, rated: Any, top: int = 10) -> Matrix:
        """For each row of ``rated``, the ``top`` gaps with the highest expected values."""
        with self.reading(rated, drop_unknown=True) as data:
            return ratings.recommend(self, data, top, budget_for())

    def save(
        self, path: str | PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        from bigsvd.imputation.stored import save

        save(self, path, storage_options)

    def summary(self) -> dict[str, Any]:
        """The model in figures, ready for JSON."""
        figures = {k: None if v != v else v for k, v in asdict(self.diagnostics).items()}
        return {
            "kind": "imputer",
            "id": self.id,
            "rank": self.rank,
            "n_columns": self.columns.size,
            "left_out_columns": self.left_out(),
            "diagnostics": figures,
        }

    def left_out(self, most: int = 20) -> list[str]:
        """The first of the columns that had too few observed cells."""
        return [self.columns.describe(int(i)) for i in np.flatnonzero(np.isnan(self.mean))[:most]]

    def __repr__(self) -> str:
        from bigsvd.imputation.display import imputer_lines

        return "\n".join(imputer_lines(self))

    @contextmanager
    def reading(self, x: Any, drop_unknown: bool = False) -> Iterator[Labelled]:
        """``x`` in the model's columns, under the model's budget."""
        with using(budget_for(self.run_options).options):
            data = as_row_of(as_matrix(x).data, self.columns)
            require_same_quantity(data, self.quantity, "the model")
            if data.source.layout.absent_missing:
                data = ratings.in_known_columns(data, self.columns, drop_unknown)
            yield aligned(data, self.columns, "the model")

    def standardized(self, source: Source, live_rows: Array | None = None) -> Source:
        """``source`` as the model sees it."""
        sparse = source.layout.absent_missing and self.diagnostics.method == "factor"
        units = self.filler.units
        return Standardized(with_columns(source, units.live), units, live_rows, sparse)

    def view(
        self, data: Labelled, kind: Literal["filled", "mask", "std"], known: KnownRows | None = None
    ) -> Matrix:
        source = Filled(data.source, self.filler, kind, data.name, known)
        name, own = f"{data.name}, {kind}", data.quantity or self.quantity
        quantity = {"filled": own, "std": own and _standard_error(own), "mask": None}[kind]
        return Matrix(
            Labelled(source, data.rows, data.columns, name, origin=data, quantity=quantity)
        )


def _standard_error(quantity: Quantity) -> Quantity:
    """Describe the standard error of ``quantity``, which shares its unit but not its meaning."""
    attrs = {"units": quantity.units} if quantity.units else {}
    return Quantity(quantity.name and f"{quantity.name}_std", attrs, quantity.file_attrs)


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    filled: Matrix
    mask: Matrix
    """1 where a gap was filled, and 0 elsewhere."""
    std: Matrix
    """The standard error of each fill; 0 at observed cells."""
    input: Matrix
    model: Imputer
    diagnostics: GapDiagnostics
    trial: HiddenCells
    """These two describe this matrix; a model that was passed in keeps those of its own fit."""

    @property
    def scored(self) -> Imputer:
        """The model, with how it did on this matrix."""
        scored = replace(self.model, diagnostics=self.diagnostics, trial=self.trial)
        return with_id(scored, self.model.id)

    def predict(self, pairs: Any) -> Matrix:
        return self.model.predict(self.input, pairs)

    def recommend(self, top: int = 10) -> Matrix:
        return self.model.recommend(self.input, top)

    def summary(self) -> dict[str, Any]:
        return {**self.scored.summary(), "kind": "imputation", "n_rows": self.filled.shape[0]}

    def __repr__(self) -> str:
        from bigsvd.imputation.display import imputation_text

        return imputation_text(self)

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(repr(self))}</pre>"
