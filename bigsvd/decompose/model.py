"""The fitted SVD or PCA that users hold, with all that they can do with it."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from html import escape
from typing import Any, Self

import numpy as np

from bigsvd.blocks.align import aligned
from bigsvd.blocks.arithmetic import COMPILER_BYTES
from bigsvd.blocks.filtered import unfiltered
from bigsvd.blocks.labels import Axis, Labelled, Quantity, naming_cells
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.products import Expanded, Projected, repays_compiling
from bigsvd.blocks.source import Array
from bigsvd.decompose import drift
from bigsvd.decompose.affine import Affine, QuickScorer, projection_of
from bigsvd.decompose.drift import Change, Drift
from bigsvd.decompose.rotating import rotated_again
from bigsvd.decompose.state import FitState
from bigsvd.decompose.update import updated
from bigsvd.errors import InputError
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import columns_used
from bigsvd.models.diagnostics import SHOWN, aligned_lines, effort
from bigsvd.prepare.preparation import Preparation

SMALL_SCORES = 32_000_000
"""Scores of fewer bytes than this may be held in memory while rows are rebuilt from them."""


class Decomposition(FitState):
    """The matrix is close to ``left_vectors * singular_values @ components * scale + mean``.

    ``components`` has shape (rank, n), and ``mean`` and ``scale`` have shape (n,). Columns that
    had no observed cell are NaN in all three.
    """

    @property
    def loadings(self) -> Matrix:
        """The components with their labels: named by ``to_pandas()``, mapped by ``to_xarray()``."""
        source = DenseSource(self.components)
        return Matrix(Labelled(source, self.component_axis, self.columns, "the loadings"))

    @property
    def patterns(self) -> Matrix:
        """Each component in the data's units, for a score of one standard deviation: (rank, n).

        That is the regression of each column on the standardised scores. It is NaN in a column of
        no weight. After ``normalize`` or ``log1p``, it is in what those give, and has no units.
        """
        options, dtype, quantity = self.options, self.components.dtype, self.quantity
        values = self.components * np.sqrt(self.explained_variance).astype(dtype)[:, None]
        values /= np.where(self.factors, self.factors, np.nan)
        if options.normalize or options.log1p or options.steps:
            quantity = None
        elif quantity:
            quantity = Quantity(quantity.name, _of_patterns(quantity.attrs))
        fields = tuple(replace(x, attrs=_of_patterns(x.attrs)) for x in self.columns.fields)
        axes = self.component_axis, replace(self.columns, fields=fields)
        return Matrix(Labelled(DenseSource(values), *axes, "the patterns", quantity=quantity))

    def transform(self, x: Any) -> Matrix:
        """Return the scores of the rows of ``x``, shape (m, rank)."""
        if (scores := self.quick_scores(x)) is not None:
            axes, name = (Axis(len(scores)), self.component_axis), "scores of the array"
            return Matrix(Labelled(DenseSource(scores), *axes, name), options=self.run_options)
        with self.reading(x) as data:
            return Matrix(unfiltered(self._scores(data, self._whitening)))

    @cached_property
    def projection(self) -> Affine:
        """``(offset, matrix)``, such that the scores of rows x are ``(x - offset) @ matrix``."""
        return projection_of(self, self._whitening)

    @cached_property
    def quick_scores(self) -> QuickScorer:
        """Gives the scores of a small array at once, and None for any other input."""
        return QuickScorer(self, self._whitening)

    def left_vectors(self, x: Any) -> Matrix:
        """Return the scores over the singular values, which are U if ``x`` is what was fitted."""
        with self.reading(x) as data:
            return Matrix(unfiltered(self._scores(data, self.singular_values)))

    def inverse_transform(self, scores: Any) -> Matrix:
        """Rebuild rows from their scores, shape (m, rank), undoing the preparation.

        Scores do not hold the rows' totals, so ``normalize`` is not undone. If they have no dates,
        the result of a model with ``anomaly`` is the anomalies.
        """
        data = as_matrix(scores).data
        if (k := data.source.shape[1]) != self.rank:
            raise InputError(f"{data.name} has {k} columns, but the model's rank is {self.rank}")
        names = data.columns.names
        if names is not None and set(names) == set(self.component_names):
            data = aligned(data, self.component_axis, "the model")
        with using(inherited_options(self.run_options)):
            return self._rows(data, self._whitening, self.preparation, self.quantity)

    def reconstruct(self, x: Any) -> Matrix:
        """Rebuild the rows of ``x`` from the components alone, in the units of ``x``."""
        with self.reading(x, prepare=False) as data, naming_cells(data):
            preparation, prepared = self.preparation, data
            if preparation.steps:
                preparation, prepared = preparation.for_rows(data, budget_for())
            ones, m = np.ones(self.rank), data.rows.size
            scores = self._scores(prepared, ones)
            if m < self.columns.size and m * self.rank * 8 < SMALL_SCORES:
                # A wide result is read by blocks of columns, each of which needs all the scores.
                scores = replace(scores, source=DenseSource(Matrix(scores).to_numpy()))
            return self._rows(scores, ones, preparation, data.quantity or self.quantity)

    def update(self, new_rows: Any, forget: float = 1.0) -> Self:
        """Return the model of the old rows, each weighted by ``forget``, and the new ones."""
        with self.reading(new_rows, prepare=False) as data:
            plain = self.unrotated
            model = updated(plain, data, forget, budget_for())
        return self if model is plain else rotated_again(model, self)

    def outliers(self, x: Any) -> Matrix:
        """Return each row's distance from the components (residual), and along them (t2)."""
        with self.reading(x) as data:
            return Matrix(unfiltered(drift.outliers(self.unrotated, data)))

    def drift(self, x: Any) -> Drift:
        """Measure how the rows of ``x``, as a whole, differ from those that were fitted."""
        with self.reading(x) as data, naming_cells(data):
            return drift.measure(self.unrotated, data, budget_for())

    def changes_from(self, previous: Self) -> list[Change]:
        """Return how far each component has rotated since the ``previous`` model."""
        return drift.changes(previous, self)

    def summary(self) -> dict[str, Any]:
        """Return the model's figures, ready for JSON."""
        series = ("singular_values", "explained_variance", "explained_variance_ratio")
        return {
            "kind": "pca" if self.centered else "svd",
            "id": self.id,
            "rank": self.rank,
            "n_rows": self.n_rows,
            "n_columns": self.columns.size,
            **{name: getattr(self, name).tolist() for name in (*series, "relative_error")},
            "variance_errors": self.variance_errors.tolist(),
            "diagnostics": asdict(self.diagnostics),
        }

    def __repr__(self) -> str:
        heading, rows, notes = self._printed()
        return "\n".join([heading, *aligned_lines(rows), *notes])

    def _repr_html_(self) -> str:
        heading, (header, *rows), notes = self._printed()
        cells = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
        cells += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
        table, footer = "".join(f"<tr>{row}</tr>" for row in cells), "<br>".join(map(escape, notes))
        return f"<p><b>{escape(heading)}</b></p><table>{table}</table><p>{footer}</p>"

    def _printed(self) -> tuple[str, list[list[str]], list[str]]:
        """Return the heading, the table and the notes that a terminal or a notebook shows."""
        shares, diagnostics = self.explained_variance_ratio, self.diagnostics
        kind, what = ("PCA", "variance") if self.centered else ("SVD", "sum of squares")
        heading = (
            f"{kind} of {self.n_rows:,} x {self.columns.size:,}: "
            f"rank {self.rank} keeps {shares.sum():.2%} of the {what}"
        )
        rows = [["", "singular value", "share", "cumulative", "relative error"]]
        series = (self.singular_values, shares, shares.cumsum(), self.relative_error)
        for i, (value, share, total, error) in enumerate(zip(*series, strict=True), 1):
            if i < SHOWN or i == self.rank:
                rows.append(
                    [str(i), f"{value:.7g}", f"{share:.2%}", f"{total:.2%}", f"{error:.4g}"]
                )
            elif i == SHOWN:
                rows.append(["...", "", "", "", ""])
        notes = [diagnostics.rank_reason] if diagnostics.rank_reason else []
        notes.append(f"singular values are within {diagnostics.error:.1e}, relative (estimated)")
        notes += effort(diagnostics) + columns_used(self.columns, diagnostics.labels)
        return heading, rows, notes

    def _scores(self, prepared: Labelled, divisors: Array) -> Labelled:
        """Return lazy scores, shape (m, rank), over ``divisors``, shape (rank,)."""
        dtype, name = prepared.source.layout.dtype, f"scores of {prepared.name}"
        compiled = repays_compiling(prepared.source) and budget_for().memory > 4 * COMPILER_BYTES
        source = Projected(prepared.source, self.scoring(divisors), dtype, prepared.name, compiled)
        return Labelled(source, prepared.rows, self.component_axis, name, origin=prepared)

    def _rows(
        self, scores: Labelled, divisors: Array, preparation: Preparation, quantity: Quantity | None
    ) -> Matrix:
        """Rebuild rows from scores that were divided by ``divisors``, and undo ``preparation``."""
        source = Expanded(
            scores.source, replace(self.scoring(divisors), components=self.components)
        )
        rows = replace(scores, source=source, columns=self.columns, attrs={}, quantity=quantity)
        if preparation.steps:
            rows = preparation.invert(rows, budget_for())
        return Matrix(unfiltered(replace(rows, name="the reconstruction")))

    @property
    def _whitening(self) -> Array:
        """The divisors of the scores, shape (rank,): their deviations with ``whiten``, else 1."""
        return np.sqrt(self.explained_variance) if self.options.whiten else np.ones(self.rank)


def _of_patterns(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Keep those attributes of a variable that are also true of a departure from its mean."""
    return {key: x for key, x in attrs.items() if key.lower() in ("units", "grid_mapping")}
