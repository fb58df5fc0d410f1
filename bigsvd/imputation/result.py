"""What ``impute`` returns: the filled matrix, with its mask, its errors and its model."""

from dataclasses import dataclass, replace
from html import escape
from typing import Any

from bigsvd.imputation.imputer import HiddenCells, Imputer
from bigsvd.imputation.printing import small_table
from bigsvd.matrix import Matrix
from bigsvd.models.diagnostics import GapDiagnostics
from bigsvd.models.stored import with_id
from bigsvd.recommendation.lists import Lists


@dataclass(frozen=True, eq=False, repr=False)
class Imputation:
    """A matrix with its gaps filled, and the model that filled them. The matrices are lazy."""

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
        return {**self.scored.summary(), "kind": "imputation", "n_rows": self.filled.shape[0]}

    def __repr__(self) -> str:
        (m, n), found = self.filled.shape, self.diagnostics
        lines = [f"filled {found.gaps:,} gaps ({found.gap_share:.1%}) in {m:,} x {n:,}"]
        lines += small_table(self.filled, self.mask)
        return "\n".join([*lines, repr(self.scored)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
