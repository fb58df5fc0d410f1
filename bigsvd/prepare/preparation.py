"""Runs the steps that a fit asks for, in their fixed order."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array
from bigsvd.execution.budget import Budget
from bigsvd.execution.resources import release_memory
from bigsvd.options.fitting import FitOptions, Scale
from bigsvd.prepare.step import Step


@dataclass(frozen=True, eq=False)
class Preparation:
    """The steps before a decomposition. Each method loops over the ``Step`` method of its name.

    Centring, scaling and weighting come last, and are not steps: see ``Standardizer``.
    """

    steps: tuple[Step, ...]
    scale: Scale
    """Whether the decomposition is to scale the columns: it was asked for, and no step does it."""
    columns: Axis | None = None
    """The columns that the first step takes, if the last gives others."""

    @classmethod
    def of(cls, options: FitOptions, centered: bool) -> Preparation:
        """Return the steps that ``options`` ask for, not yet fitted."""
        light = replace(options, weights=None, area=None)  # Steps travel with their views.
        asked = options.step_settings().items()
        steps = [options.step_class(name)(name, x, light, centered=centered) for name, x in asked]
        steps.sort(key=lambda step: step.order)
        return cls(tuple(steps), not any(step.scales for step in steps) and options.scale)

    @property
    def kept(self) -> Array | None:
        """The positions of the prepared columns among the input's, once a step has chosen them."""
        return next((step.kept for step in self.steps if step.kept is not None), None)

    @property
    def divisors(self) -> Array | float:
        """The fixed scale of each prepared column, where a step has measured it."""
        return next((step.divisors for step in self.steps if step.divisors is not None), 1.0)

    def factors(self, weights: Array | None) -> Array | None:
        """Return the fixed factors of the prepared columns: ``weights`` over ``divisors``."""
        if isinstance(divisors := self.divisors, float):
            return weights
        return (1 if weights is None else weights) / divisors

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return sum(step.held_bytes(shape) for step in self.steps)

    def planned(self, data: Labelled) -> Labelled:
        for step in self.steps:
            data = step.planned(data)
        return data

    def fit(self, data: Labelled, budget: Budget) -> tuple[Preparation, Labelled]:
        steps, prepared = list(self.steps), data
        for i, step in enumerate(steps):
            steps[i], prepared = step.fit(prepared, budget)
            budget = budget.less(step.held_bytes(data.source.shape))
            release_memory()
        columns = None if prepared.columns is data.columns else data.columns
        return Preparation(tuple(steps), self.scale, columns), prepared

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        for step in self.steps:
            data = step.apply(data, budget)
        return data

    def for_rows(self, data: Labelled, budget: Budget) -> tuple[Preparation, Labelled]:
        """Return a preparation that can invert these very rows, and the rows prepared."""
        steps = []
        for step in self.steps:
            steps.append(step.for_rows(data, budget))
            data = steps[-1].apply(data, budget)
        return replace(self, steps=tuple(steps)), data

    def invert(self, data: Labelled, budget: Budget) -> Labelled:
        """Undo the steps from the last back, as far as they allow.

        Rows that stop short of the first step are not in their own units, and lose ``quantity``.
        """
        for step in reversed(self.steps):
            if (undone := step.invert(data, budget)) is None:
                return replace(data, quantity=None)
            data = undone
            if self.columns and data.columns.size == self.columns.size:
                data = replace(data, columns=self.columns)
        return data

    def update(
        self, data: Labelled, weight: float, budget: Budget
    ) -> tuple[Preparation, Labelled, Array]:
        """Let only the last step change, since each was fitted on what those before it gave."""
        if not self.steps:
            return self, data, np.empty((0, data.columns.size))
        steps = []
        for step in self.steps[:-1]:
            steps.append(step.observe(data, weight, budget))
            data = step.apply(data, budget)
        last, data, links = self.steps[-1].update(data, weight, budget)
        updated = (*steps, last)
        return self if updated == self.steps else replace(self, steps=updated), data, links

    def staleness(self, axes: Array, values: Array) -> dict[str, Array]:
        """Return the errors in the singular values from each step that updates have left behind."""
        errors = {}
        for step in reversed(self.steps):
            errors[step.name] = step.staleness(axes, values)
            if step.kept is not None and self.columns:
                axes, narrow = np.zeros((len(axes), self.columns.size)), axes
                axes[:, step.kept] = narrow
        return {name: error for name, error in errors.items() if error.any()}

    def identity(self) -> list[object]:
        # A model's id has always had a place for these three steps, even when they are off.
        absent = {"normalize": (None, 1.0), "log1p": (False,), "anomaly": (None,)}
        parts = absent | {step.name: step.identity() for step in self.steps}
        return [value for values in parts.values() for value in values]
