"""The preparation step ``gaps="impute"``, which fills a decomposition's rows with an imputer."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.source import Array
from bigsvd.blocks.views import Transformed
from bigsvd.execution.budget import Budget
from bigsvd.imputation.imputer import restore
from bigsvd.imputation.wrappers.adjusted import fit_adjusted
from bigsvd.matrix import Matrix
from bigsvd.models.stored import with_id
from bigsvd.options.imputing import ImputeOptions
from bigsvd.prepare.gaps import MeanFill
from bigsvd.prepare.step import Step, Stored

PREFIX = "imputer_"


class Impute(MeanFill):
    """Fills gaps as ``impute`` does by default, with ``state["imputer"]``.

    A table's categories are not used, so that scores depend on the numbers alone.
    """

    def planned(self, data: Labelled) -> Labelled:
        view = Transformed(data.source, self.forward, copies=self.copies(), absent_missing=False)
        return replace(data, source=view)

    def fit(self, data: Labelled, budget: Budget) -> tuple[Step, Labelled]:
        result = fit_adjusted(Matrix(data), ImputeOptions(seed=self.options.seed), budget, None)
        # Without the rows that it saw last, it fills the same rows alike at any time.
        past = result.model.past and result.model.past.without_rows()
        imputer = replace(result.model, ranking=None, past=past)
        fitted = replace(self, state={**self._tally(data, budget)[0]._asdict(), "imputer": imputer})
        return fitted, replace(data, source=result.filled.data.source)

    def apply(self, data: Labelled, budget: Budget) -> Labelled:
        imputer = replace(self.state["imputer"], columns=data.columns, run_options=budget.options)
        return replace(data, source=imputer.plain_views(data)("filled", 0).data.source)

    def fill_changes(self) -> Any:
        """Allow for the move of the means, and for the error that the fills are known to have."""
        imputer, moved = self.state["imputer"], super().fill_changes()
        error = np.nan_to_num(imputer.diagnostics.error, nan=1) * imputer.deviation
        return np.copysign(np.hypot(moved, error), moved)

    def identity(self) -> tuple[object, ...]:
        return self.name, self.state["imputer"].id

    def stored(self) -> Stored:
        state = dict(self.state)
        own_attrs, own_arrays = state.pop("imputer").stored()
        attrs, arrays = Step.stored(replace(self, state=state))
        for name, (dims, values) in own_arrays.items():
            arrays[PREFIX + name] = [PREFIX + dim for dim in dims], values
        return attrs | {"imputer": own_attrs}, arrays

    def restore(self, attrs: Mapping[str, Any], arrays: Mapping[str, Array]) -> dict[str, Any]:
        from bigsvd.io.zarrs.bundle import Bundle

        own = {k.removeprefix(PREFIX): x for k, x in arrays.items() if k.startswith(PREFIX)}
        stored = Bundle("imputer", attrs["imputer"], own, {"column": Axis(len(own["mean"]))})
        imputer = with_id(restore(stored), stored.attrs["id"])
        return super().restore(attrs, arrays) | {"imputer": imputer}
