"""The lazy matrices of an imputation, which are made when they are first asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from bigsvd.blocks.labels import Labelled, Quantity, naming_cells
from bigsvd.blocks.source import Array
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.imputation.filling import Filler, Kind
from bigsvd.imputation.ordered.order import Order
from bigsvd.imputation.rows.lowrank import Posterior
from bigsvd.imputation.timeline.timeline import Timeline
from bigsvd.imputation.timeline.views import Checked, WithOwnCells
from bigsvd.matrix import Matrix
from bigsvd.options.running import RunOptions

Viewer = Callable[[Kind, int], Matrix]
"""Returns one kind of view of an imputation, given a seed."""


@dataclass(frozen=True, eq=False)
class Views:
    """Called with a ``Kind`` and a seed, it gives that view of ``data`` as ``filler`` fills it."""

    data: Labelled
    filler: Filler
    quantity: Quantity | None
    run_options: RunOptions
    posterior: Posterior | None = None
    order: Order | None = None

    def __call__(self, kind: Kind, seed: int = 0) -> Matrix:
        data, holds = self.data, None if kind == "mask" else self.quantity
        if holds and kind == "std":  # It shares the variable's unit, but not its meaning.
            attrs = {"units": holds.units} if holds.units else {}
            holds = Quantity(holds.name and f"{holds.name}_std", attrs, holds.file_attrs)
        source = self.filler.source(data, kind, self.posterior, self.order, seed)
        name, origin = f"{data.name}, {kind}", data.origin or data
        with using(inherited_options(self.run_options)):
            return Matrix(Labelled(source, data.rows, data.columns, name, {}, origin, holds))


@dataclass(frozen=True, eq=False)
class ViewsInGivenRows:
    """The ``Viewer`` of the user's rows, made from ``views`` of the steps of their ``timeline``."""

    views: Views
    timeline: Timeline
    typical_errors: Array
    """The usual error of a fill in each column, in the data's units."""
    planned_memory: int
    """The memory that the imputation had. A command has as much for putting its rows in order."""

    def __call__(self, kind: Kind, seed: int = 0) -> Matrix:
        timeline, on_steps = self.timeline, self.views(kind, seed).data
        data = timeline.data
        with using(inherited_options(self.views.run_options)), naming_cells(data):
            budget = budget_for().less(timeline.held_bytes)
            if budget.whole_process:  # It counts what the fit has freed, and this would reuse.
                budget = budget.less(min(budget.memory - self.planned_memory, 0))
            source = timeline.back(on_steps.source, budget)
            if timeline.has_repeats:
                own = Checked(data.source, data.name)
                merged = timeline.back(timeline.source, budget)
                source = WithOwnCells(source, own, merged, kind, self.typical_errors, seed)
            return Matrix(replace(on_steps, source=source, rows=data.rows, origin=data))
