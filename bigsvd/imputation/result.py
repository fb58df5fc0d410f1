"""What ``impute`` returns: the filled matrix, with its mask, its errors and its model."""

from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from numbers import Integral
from typing import TYPE_CHECKING, Any

from bigsvd.errors import ParameterError
from bigsvd.imputation.imputer import HiddenCells, Imputer
from bigsvd.imputation.printing import PRINTED_COLUMNS, PRINTED_ROWS, small_table
from bigsvd.imputation.views import Viewer
from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import GapDiagnostics
from bigsvd.models.stored import with_id
from bigsvd.recommendation.lists import Lists

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    """A matrix with its gaps filled, and the model that filled them. The matrices are lazy."""

    view: Viewer
    """Makes one of the lazy matrices, given its kind and a seed."""
    input: Matrix
    model: Imputer
    diagnostics: GapDiagnostics
    trial: HiddenCells
    """These two describe this matrix; a model that was passed in keeps those of its own fit."""

    @cached_property
    def filled(self) -> Matrix:
        """The input with its gaps filled."""
        return self.view("filled", 0)

    @cached_property
    def mask(self) -> Matrix:
        """1 where a gap was filled, and 0 elsewhere."""
        return self.view("mask", 0)

    @cached_property
    def std(self) -> Matrix:
        """The standard error of each fill; 0 at observed cells."""
        return self.view("std", 0)

    def draw(self, seed: int = 0) -> Matrix:
        """Return the input with a random draw in each gap, for multiple imputation.

        The draws vary about ``filled`` by ``std``. The same seed gives the same draw.
        """
        if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
            raise ParameterError(f"seed={seed!r} should be a whole number from 0 up", "seed")
        return self.view("draw", int(seed))

    def to_frame(self, view: str | Matrix = "filled") -> "pd.DataFrame":
        """Return the input's own table, filled: the same columns, order, index and dtypes.

        ``view`` may also be "mask", which is true at each fill in any column, or "std", or a draw.
        An input that was no table gives what ``to_pandas`` does.
        """
        from bigsvd.imputation.categories.frames import to_frame

        if isinstance(view, Matrix):
            return to_frame(view)
        if view not in ("filled", "mask", "std"):
            message = f"view={view!r:.80} should be 'filled', 'mask', 'std' or a draw"
            raise ParameterError(message, "view")
        return to_frame(getattr(self, view), as_flags=view == "mask")

    @property
    def scored(self) -> Imputer:
        """The model, with the diagnostics and the hidden cells of this matrix."""
        scored = replace(self.model, diagnostics=self.diagnostics, trial=self.trial)
        return with_id(scored, self.model.id)

    def predict(self, pairs: Any) -> Matrix:
        return self.model.predict(self.input, pairs)

    def recommend(self, top: int = 10, users: Any = None) -> Lists:
        return self.model.recommend(self.input, top, users)

    def similar(self, top: int = 10, items: Any = None) -> Lists:
        return self.recommend(1, users=[]).model.similar(top, items)  # type: ignore[no-any-return]

    def summary(self) -> dict[str, Any]:
        return {**self.scored.summary(), "kind": "imputation", "n_rows": len(self.input)}

    def __repr__(self) -> str:
        (m, n), found = (len(self.input), self.model.columns.size), self.diagnostics
        width = n + sum(x.column is None for x in self.model.categories)
        lines = [f"filled {found.gaps:,} gaps ({found.gap_share:.1%}) in {m:,} x {width:,}"]
        if m <= PRINTED_ROWS and 0 < n <= PRINTED_COLUMNS:
            lines += small_table(self.filled, self.mask)
        return "\n".join([*lines, repr(self.scored)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
