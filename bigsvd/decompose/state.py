"""What a fitted decomposition holds, how that is stored, and the figures that follow from it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bigsvd.blocks.align import aligned
from bigsvd.blocks.labels import Axis, Grid, Labelled, Quantity, require_same_quantity
from bigsvd.blocks.products import Projection
from bigsvd.blocks.source import Array
from bigsvd.decompose.problem import Problem, Spectrum
from bigsvd.decompose.target import remainders
from bigsvd.decompose.varimax import Rotation
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.budget import Meter
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.io.maps import as_row_of
from bigsvd.matrix.matrix import as_matrix_for
from bigsvd.models.diagnostics import Diagnostics
from bigsvd.models.stored import COLUMN, content_id
from bigsvd.options.fitting import FitOptions
from bigsvd.options.reading import ReadOptions
from bigsvd.options.running import RunOptions
from bigsvd.paths import StorageOptions, Url
from bigsvd.prepare.preparation import Preparation
from bigsvd.statistics.gaps import refuse_ratings
from bigsvd.statistics.moments import Moments
from bigsvd.statistics.standardize import Standardizer

if TYPE_CHECKING:
    from bigsvd.decompose.planning import Plan
    from bigsvd.io.zarrs.bundle import Bundle

COMPONENT = ("component",)
MILD_OFFSET = 32
"""Means up to this many deviations cost scores no digit that matters if taken off afterwards."""


@dataclass(frozen=True, eq=False, repr=False)
class FitState:
    """The data of a ``Decomposition``, which saving, updating and drift all work on."""

    singular_values: Array
    components: Array
    """The right singular vectors as rows, shape (rank, n)."""
    remainder: float
    """The sum of the squares of the singular values that were not kept."""
    moments: Moments
    """The statistics of the prepared rows, from which ``update`` continues."""
    weights: Array | None
    preparation: Preparation
    columns: Axis
    options: FitOptions
    diagnostics: Diagnostics
    run_options: RunOptions
    """The ``memory``, ``workers`` and ``scratch`` of the fit, which the model's methods use too."""
    quantity: Quantity | None
    """The variable and the unit of the fitted data, if it stated them."""
    rotation: Rotation | None = None
    """With it, ``components`` and ``singular_values`` are the rotated ones: see ``unrotated``."""

    @classmethod
    def from_spectrum(
        cls,
        spectrum: Spectrum,
        problem: Problem,
        plan: Plan,
        data: Labelled,
        preparation: Preparation,
        weights: Array | None,
        options: FitOptions,
        meter: Meter,
    ) -> Self:
        """Return the model of the prepared ``data``, given what ``decompose`` found for it."""
        moments, values = spectrum.moments, spectrum.values
        components = spectrum.vectors[: len(values)].astype(data.source.layout.dtype, copy=False)
        components = components if components.base is None else components.copy()  # frees the rest
        components[:, moments.empty] = 0
        oriented(components)
        if preparation.steps:
            stale = preparation.staleness(components * problem.factors(moments), values)
            spectrum = replace(spectrum, errors=sum(stale.values(), spectrum.errors))
        components[:, moments.empty] = np.nan
        diagnostics = Diagnostics(
            method=plan.method,
            passes=spectrum.passes,
            error=problem.relative_error(spectrum),
            converged=problem.meets_tol(spectrum),
            seconds=meter.seconds,
            peak_memory=meter.peak_memory,
            predicted_memory=plan.memory,
            empty_rows=moments.empty_rows,
            empty_columns=int(moments.empty.sum()),
            rank_reason=spectrum.reason,
            labels=data.rows.titles if data.rows.table else [],
        )
        return cls(
            np.where(values > problem.zero(values), values, 0),
            components,
            spectrum.remainder,
            moments,
            weights,
            preparation,
            data.columns,
            replace(options, weights=None, area=None),
            diagnostics,
            plan.schedule.budget.options,
            data.quantity,
        )

    @classmethod
    def restore(cls, stored: Bundle) -> Self:
        """Return the model that ``save`` stored."""
        arrays, attrs = stored.arrays, stored.attrs
        try:
            options = FitOptions(**attrs["options"])
        except ParameterError as error:
            message = f"the model uses a step from a package that is not installed: {error}"
            raise InputError(message) from None
        moments = Moments(
            attrs["n_rows"],
            arrays["state_shift"],
            arrays["state_rest"],
            arrays["state_squares"],
            np.isnan(arrays["mean"]),
            empty_rows=attrs["empty_rows"],
            fade=attrs["fade"],
            centered=attrs["centered"],
            scatter=arrays.get("state_scatter"),
            root=arrays.get("state_root"),
            rounding=arrays["state_rounding"],
            lost=attrs["lost"],
            dropped=arrays.get("state_dropped"),
        )
        unfitted = Preparation.of(options, attrs["centered"])
        steps = tuple(replace(step, state=step.restore(attrs, arrays)) for step in unfitted.steps)
        return cls(
            arrays["singular_values"],
            arrays["components"],
            attrs["remainder"],
            moments,
            arrays.get("weights"),
            Preparation(steps, unfitted.scale, stored.axes.get("input_column")),
            stored.axes["column"],
            options,
            Diagnostics(**attrs["diagnostics"]),
            inherited_options(),
            Quantity.from_json(attrs.get("quantity")),
            Rotation(arrays["mixing"], arrays["unrotated"]) if "mixing" in arrays else None,
        )

    def save(self, path: Url, storage_options: StorageOptions = None) -> None:
        """Store the model as a zarr group, which ``load`` opens."""
        from bigsvd.io.zarrs import bundle

        # These are stored names, and must never change.
        moments, (options, version) = self.moments, self.options.stored()
        arrays: dict[str, Any] = {
            "singular_values": (COMPONENT, self.singular_values),
            "explained_variance": (COMPONENT, self.explained_variance),
            "explained_variance_ratio": (COMPONENT, self.explained_variance_ratio),
            "variance_errors": (COMPONENT, self.variance_errors),
            "components": (COMPONENT + COLUMN, self.components),
            "mean": (COLUMN, self.mean),
            "scale": (COLUMN, self.scale),
            "weights": (COLUMN, self.weights),
            "state_shift": (COLUMN, moments.shift),
            "state_rest": (COLUMN, moments.rest),
            "state_squares": (COLUMN, moments.squares),
            "state_rounding": (COLUMN, moments.rounding + np.zeros(self.columns.size)),
            "state_scatter": (("state_row", *COLUMN), moments.scatter),
            "state_root": (("state_row", *COLUMN), moments.root),
            "state_dropped": (("state_kind", "state_probe", *COLUMN), moments.dropped),
        }
        if self.rotation:
            arrays["mixing"] = (("component", "unrotated_component"), self.rotation.mixing)
            arrays["unrotated"] = (("unrotated_component", *COLUMN), self.rotation.axes)
        attrs = {
            "model_version": version,
            "id": self.id,
            "centered": self.centered,
            "n_rows": moments.rows,
            "empty_rows": moments.empty_rows,
            "fade": moments.fade,
            "lost": moments.lost,
            "remainder": self.remainder,
            "norm": 1.0,
            "options": options,
            "diagnostics": asdict(self.diagnostics),
            "quantity": self.quantity and self.quantity.to_json(),
        }
        for step in self.preparation.steps:
            step_attrs, step_arrays = step.stored()
            attrs |= step_attrs
            arrays |= step_arrays
        axes = {"column": self.columns, "component": self.component_axis}
        if self.preparation.columns:
            axes["input_column"] = self.preparation.columns
        present = {name: entry for name, entry in arrays.items() if entry[1] is not None}
        bundle.save(path, "decomposition", attrs, present, axes, storage_options)

    @property
    def rank(self) -> int:
        return len(self.singular_values)

    @property
    def centered(self) -> bool:
        return self.moments.centered

    @property
    def input_columns(self) -> Axis:
        """The columns that it takes, of which ``columns`` are those that ``features`` kept."""
        return self.preparation.columns or self.columns

    @property
    def n_rows(self) -> int:
        return self.moments.rows

    @property
    def standardizer(self) -> Standardizer:
        """The map from prepared rows to those that were decomposed. It is NaN in empty columns."""
        fitted = Standardizer.fit(self.moments, self.centered, self.preparation.scale)
        mean, scale = (np.where(self.moments.empty, np.nan, x) for x in (fitted.mean, fitted.scale))
        return Standardizer(mean, scale * self.preparation.divisors, self.weights)

    @property
    def mean(self) -> Array:
        """What is subtracted from each column: zeros, for ``svd``."""
        return self.standardizer.mean

    @property
    def scale(self) -> Array:
        """What each column is divided by: ones, without ``scale=True``."""
        return self.standardizer.scale

    @property
    def factors(self) -> Array:
        """What each column is multiplied by, once centred: its weight over its scale."""
        return self.standardizer.factors

    @property
    def degrees_of_freedom(self) -> float:
        return max(self.moments.weight - 1, 1)

    @property
    def explained_variance(self) -> Array:
        return np.asarray(self.singular_values**2 / self.degrees_of_freedom)

    @property
    def explained_variance_ratio(self) -> Array:
        return np.asarray(self.singular_values**2 / self._total)

    @property
    def variance_errors(self) -> Array:
        """The sampling error of each ``explained_variance``, by North et al. (1982)."""
        return np.asarray(self.explained_variance * np.sqrt(2 / max(self.moments.weight, 1)))

    @property
    def stale_steps(self) -> list[str]:
        """The names of the steps that a new fit would change, since updates could not."""
        axes = np.nan_to_num(self.components * self.factors)
        return list(self.preparation.staleness(axes, self.singular_values))

    @property
    def unrotated(self) -> Self:
        """The same model before ``rotate``, whose components are orthonormal."""
        if self.rotation is None:
            return self
        values = self.rotation.orthogonal(self.singular_values)[0]
        return replace(self, singular_values=values, components=self.rotation.axes, rotation=None)

    @property
    def relative_error(self) -> Array:
        """The Frobenius error of the reconstruction at each rank, over the matrix's norm."""
        return np.asarray(np.sqrt(remainders(self.singular_values, self.remainder) / self._total))

    @property
    def component_names(self) -> list[str]:
        return [f"{'PC' if self.centered else 'SV'}{i + 1}" for i in range(self.rank)]

    @cached_property
    def component_axis(self) -> Axis:
        return Axis(self.rank, np.array(self.component_names), grid=Grid(COMPONENT, (self.rank,)))

    @cached_property
    def id(self) -> str:
        """A hash of everything that the model's results depend on."""
        return content_id(
            self.columns,
            *(self.singular_values, self.components, self.mean, self.factors, self.remainder),
            *(self.centered, self.options.whiten, self.degrees_of_freedom, self.moments.squares),
            *self.preparation.identity(),
        )

    def scoring(self, divisors: Array) -> Projection:
        """Return the map from prepared rows to scores, each divided by one of ``divisors``."""
        mean, factors = self.mean, self.factors
        offset = np.nansum((mean * factors) ** 2) * self.moments.weight
        centre_first = bool(offset > MILD_OFFSET**2 * self._total)
        # Along a singular value of zero there is nothing to divide, and scores are zero.
        divisors = np.where(divisors > 0, divisors, np.inf)
        vectors = self.rotation.duals() if self.rotation else self.components
        return Projection(vectors, mean, factors, divisors, centre_first)

    @contextmanager
    def reading(self, x: Any, prepare: bool = True) -> Iterator[Labelled]:
        """Open ``x`` in the model's columns and ``prepare`` it, under the model's run options."""
        columns = self.input_columns
        with using(inherited_options(self.run_options)):
            data = as_row_of(as_matrix_for(self, x, ReadOptions()).data, columns)
            require_same_quantity(data, self.quantity, "the model")
            data = aligned(data, columns, "the model")
            if not self.options.gaps:
                refuse_ratings(data)
            if prepare and self.preparation.steps:
                data = self.preparation.apply(data, budget_for())
            yield data

    @property
    def _total(self) -> float:
        return float(self.singular_values @ self.singular_values + self.remainder) or 1.0


def oriented(components: Array) -> Array:
    """Give each component its conventional sign, in place, and return what it was multiplied by."""
    signs = np.ones(len(components))
    for i, component in enumerate(components):
        # The first entry within 1% of the largest is positive, so no tie can flip the sign.
        sizes = np.abs(component)
        if component[np.argmax(sizes >= 0.99 * np.fmax.reduce(sizes))] < 0:
            component *= -1
            signs[i] = -1
    return signs
