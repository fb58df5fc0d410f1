"""A fitted SVD or PCA."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.align import aligned
from bigsvd.blocks.labels import Axis, Labelled, Quantity, naming_cells, require_same_quantity
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.products import Expanded, Projected, Projection
from bigsvd.blocks.source import Array
from bigsvd.decompose.target import remainders
from bigsvd.errors import InputError
from bigsvd.execution.context import budget_for, using
from bigsvd.io.maps import as_row_of
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.models.diagnostics import Diagnostics
from bigsvd.models.identity import content_id
from bigsvd.options.fitting import FitOptions
from bigsvd.options.running import RunOptions
from bigsvd.prepare.preparation import Preparation
from bigsvd.statistics.gaps import refuse_ratings
from bigsvd.statistics.moments import Moments
from bigsvd.statistics.standardize import divisors

if TYPE_CHECKING:
    from bigsvd.decompose.drift import Change, Drift

MILD_OFFSET = 32
"""Means up to this many deviations cost scores no digit that matters if taken off afterwards."""
SMALL_SCORES = 32_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The matrix is close to ``left_vectors * singular_values @ components * scale + mean``.

    Columns that had no observed cell are NaN in ``components``, ``mean`` and ``scale``.
    """

    singular_values: Array
    components: Array
    remainder: float
    """The sum of the squares of the singular values that were not kept."""
    moments: Moments
    """What ``update`` continues from."""
    weights: Array | None
    preparation: Preparation
    columns: Axis
    options: FitOptions
    diagnostics: Diagnostics
    run_options: RunOptions = field(default_factory=RunOptions)
    """The budget of the fit, which holds for the model's methods too."""
    quantity: Quantity | None = None
    """The variable and the unit of the fitted data, if it stated them."""

    @property
    def rank(self) -> int:
        return len(self.singular_values)

    @property
    def centered(self) -> bool:
        return self.moments.centered

    @property
    def n_rows(self) -> int:
        return self.moments.rows

    @property
    def mean(self) -> Array:
        """What is subtracted from each column: zeros, for ``svd``."""
        return self._masked(self.moments.mean * self.centered)

    @property
    def scale(self) -> Array:
        """What each column is divided by: ones, without ``scale=True``."""
        spread = self.moments.deviations * self.options.scale
        return self._masked(divisors(self.moments.mean, spread))

    @property
    def factors(self) -> Array:
        """What each column is multiplied by, once centred: its weight over its scale."""
        return np.asarray((1 if self.weights is None else self.weights) / self.scale)

    @property
    def explained_variance(self) -> Array:
        return np.asarray(self.singular_values**2 / self._degrees)

    @property
    def explained_variance_ratio(self) -> Array:
        return np.asarray(self.singular_values**2 / self._total)

    @property
    def relative_error(self) -> Array:
        """The Frobenius error of the reconstruction at each rank, over the matrix's norm."""
        return np.asarray(np.sqrt(remainders(self.singular_values, self.remainder) / self._total))

    @property
    def loadings(self) -> Matrix:
        """The components with their labels: named by ``to_pandas()``, mapped by ``to_xarray()``."""
        source = DenseSource(self.components)
        return Matrix(Labelled(source, self.component_axis, self.columns, "the loadings"))

    @property
    def component_names(self) -> list[str]:
        return [f"{'PC' if self.centered else 'SV'}{i + 1}" for i in range(self.rank)]

    @property
    def component_axis(self) -> Axis:
        return Axis(self.rank, np.array(self.component_names))

    @cached_property
    def id(self) -> str:
        """A hash of everything that the model's results depend on."""
        steps, normals = self.preparation, self.preparation.normals
        return content_id(
            self.columns,
            *(self.singular_values, self.components, self.mean, self.factors, self.remainder),
            *(self.centered, self.options.whiten, self._degrees, self.moments.squares),
            *(steps.normalize, steps.norm, steps.log1p, normals and normals.means),
        )

    def transform(self, x: Any) -> Matrix:
        """The scores of the rows of ``x``."""
        with self.reading(x) as data:
            return self._scores(data, self.projection(self._whitening))

    def left_vectors(self, x: Any) -> Matrix:
        """U, if ``x`` is the matrix that was fitted: scores over singular values."""
        with self.reading(x) as data:
            return self._scores(data, self.projection(self.singular_values))

    def inverse_transform(self, scores: Any) -> Matrix:
        """Rebuild rows from their scores, shape (m, rank), undoing the preparation.

        Scores do not hold the rows' totals, so ``normalize`` is not undone. If they have no dates,
        the result of a model with ``anomaly`` is the anomalies.
        """
        data = as_matrix(scores).data
        if (count := data.source.shape[1]) != self.rank:
            raise InputError(
                f"{data.name} has {count} columns, but the model's rank is {self.rank}"
            )
        names = data.columns.names
        if names is not None and set(names) == set(self.component_names):
            data = aligned(data, self.component_axis, "the model")
        with using(budget_for(self.run_options).options):
            return self._rows(data, self.projection(self._whitening), None, self.quantity)

    def reconstruct(self, x: Any) -> Matrix:
        """Rebuild the rows of ``x`` from the components alone, in the units of ``x``."""
        projection = self.projection(np.ones(self.rank))
        with self._matching(x) as given, naming_cells(given):
            powers = self.preparation.powers(given.source, budget_for())
            prepared = replace(given, source=self.preparation.apply(given, budget_for(), powers))
            scores = self._scores(prepared, projection)
            data, m = scores.data, scores.shape[0]
            if m < self.columns.size and m * self.rank * 8 < SMALL_SCORES:
                # A wide result is read by blocks of columns, each of which needs all the scores.
                data = replace(data, source=DenseSource(scores.to_numpy()))
            return self._rows(data, projection, powers, given.quantity or self.quantity)

    def update(self, new_rows: Any, forget: float = 1.0) -> Decomposition:
        """The model of the old rows, each weighted by ``forget``, and the new ones together."""
        from bigsvd.decompose.update import updated

        with self._matching(new_rows) as data:
            return updated(self, data, forget, budget_for())

    def outliers(self, x: Any) -> Matrix:
        """Each row's distance from the components (residual), and along them (Hotelling's T²)."""
        from bigsvd.decompose.drift import outliers

        return outliers(self, x)

    def drift(self, x: Any) -> Drift:
        """How the rows of ``x``, as a whole, differ from those that were fitted."""
        from bigsvd.decompose.drift import drift

        return drift(self, x)

    def changes_from(self, previous: Decomposition) -> list[Change]:
        """How far each component has turned since ``previous``."""
        from bigsvd.decompose.drift import changes

        return changes(previous, self)

    def save(
        self, path: str | PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        from bigsvd.decompose.stored import save

        save(self, path, storage_options)

    def summary(self) -> dict[str, Any]:
        """The model in figures, ready for JSON."""
        series = ("singular_values", "explained_variance", "explained_variance_ratio")
        return {
            "kind": "pca" if self.centered else "svd",
            "id": self.id,
            "rank": self.rank,
            "n_rows": self.n_rows,
            "n_columns": self.columns.size,
            **{name: getattr(self, name).tolist() for name in (*series, "relative_error")},
            "diagnostics": asdict(self.diagnostics),
        }

    def __repr__(self) -> str:
        from bigsvd.decompose.display import decomposition_text

        return decomposition_text(self)

    def _repr_html_(self) -> str:
        from bigsvd.decompose.display import decomposition_html

        return decomposition_html(self)

    @contextmanager
    def reading(self, x: Any) -> Iterator[Labelled]:
        """``x`` in the model's columns, prepared as its rows were, under the model's budget."""
        with self._matching(x) as data:
            yield replace(data, source=self.preparation.apply(data, budget_for()))

    @contextmanager
    def _matching(self, x: Any) -> Iterator[Labelled]:
        """Yield ``x`` in the model's columns, not yet prepared, under the model's budget."""
        with using(budget_for(self.run_options).options):
            data = as_row_of(as_matrix(x).data, self.columns)
            require_same_quantity(data, self.quantity, "the model")
            data = aligned(data, self.columns, "the model")
            refuse_ratings(data)
            yield data

    def projection(self, spreads: Array) -> Projection:
        """The map from prepared rows to scores that are divided by ``spreads``."""
        offset = np.nansum((self.mean * self.factors) ** 2) * self.moments.weight
        first = bool(offset > MILD_OFFSET**2 * self._total)
        # Along a singular value of zero there is nothing to divide, and scores are zero.
        spreads = np.where(spreads > 0, spreads, np.inf)
        return Projection(self.components, self.mean, self.factors, spreads, first)

    def _scores(self, prepared: Labelled, projection: Projection) -> Matrix:
        dtype, name = prepared.source.layout.dtype, f"scores of {prepared.name}"
        source = Projected(prepared.source, projection, dtype, prepared.name)
        return Matrix(Labelled(source, prepared.rows, self.component_axis, name, origin=prepared))

    def _rows(
        self,
        scores: Labelled,
        projection: Projection,
        powers: Array | None,
        quantity: Quantity | None,
    ) -> Matrix:
        """Return the rebuilt rows, which measure ``quantity`` only if every step was undone."""
        source, undone = self.preparation.undo(
            Expanded(scores.source, projection), scores, powers, budget_for()
        )
        rows = Labelled(source, scores.rows, self.columns, "the reconstruction")
        return Matrix(replace(rows, origin=scores.origin, quantity=quantity if undone else None))

    def _masked(self, values: Array) -> Array:
        return np.where(self.moments.empty, np.nan, values)

    @property
    def _whitening(self) -> Array:
        return np.sqrt(self.explained_variance) if self.options.whiten else np.ones(self.rank)

    @property
    def _degrees(self) -> float:
        return max(self.moments.weight - 1, 1)

    @property
    def _total(self) -> float:
        return float(self.singular_values @ self.singular_values + self.remainder) or 1.0
