"""The ranker inside an imputer. It is fitted only when lists are asked for, or a model is saved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bigsvd.blocks.labels import Labelled
from bigsvd.errors import BudgetError, ParameterError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for
from bigsvd.options.running import RunOptions
from bigsvd.recommendation.lists import Lists
from bigsvd.recommendation.ratings import Predictor

if TYPE_CHECKING:
    from bigsvd.io.zarrs.bundle import Bundle
    from bigsvd.recommendation.ranker import Ranker


@dataclass(eq=False)
class DeferredRanker:
    """Holds a ranker, or what to fit one on. For a dense table it holds neither.

    Few dense tables are ratings, and a model should not keep its whole input alive.
    """

    fitted: Ranker | None = None
    pending: tuple[Labelled, Predictor, RunOptions] | None = None
    seed: int = 0

    @classmethod
    def of(
        cls, data: Labelled, predictor: Predictor, seed: int, options: RunOptions
    ) -> DeferredRanker:
        """Return the ranker of an imputer that was fitted on ``data``."""
        return cls(None, (data, predictor, options) if data.source.layout.sparse else None, seed)

    def get(self) -> Ranker | None:
        """Return the ranker of the imputer's own input, unless that was dense."""
        if self.pending:
            data, predictor, options = self.pending
            self.fitted, self.pending = self._fit(data, predictor, budget_for(options)), None
        return self.fitted

    def if_affordable(self) -> Ranker | None:
        """Return the ranker, or warn and return None if there is no memory to fit it."""
        try:
            return self.get()
        except BudgetError as error:
            log.warning("the model has no ranker, so recommend will fit one: %s", error)
            return None

    def figures(self) -> dict[str, Any]:
        """Return the ranker's part of the imputer's summary, which is empty until it is fitted."""
        return {"ranker": self.fitted.summary()} if self.fitted else {}

    def similar(self, model: Any, top: int, items: Any) -> Lists:
        """Return the neighbours of ``items`` by the ranker, as lists that name ``model``."""
        if (ranker := self.get()) is None:
            message = "this imputer holds no ranker, so give similar the ratings as its input"
            raise ParameterError(message, "input")
        return Lists(ranker.similar(top, items).data, model, {}, "")

    def for_rows(self, data: Labelled, predictor: Predictor, budget: Budget) -> Ranker:
        """Return the imputer's own ranker, or else one that is fitted on ``data``."""
        return self.get() or self._fit(data, predictor, budget)

    def _fit(self, data: Labelled, predictor: Predictor, budget: Budget) -> Ranker:
        from bigsvd.recommendation.fitting import fit_ranker

        return fit_ranker(data, predictor_for(data, predictor), self.seed, budget)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the ranker, and never the input."""
        return DeferredRanker, (self.if_affordable(), None, self.seed)


def predictor_for(data: Labelled, predictor: Predictor) -> Predictor | None:
    """Return ``predictor``, unless the unseen cells of ``data`` are zeros and so not its gaps."""
    layout = data.source.layout
    return None if layout.sparse and not layout.absent_missing else predictor


def stored_ranker(ranking: DeferredRanker | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the attributes and the arrays that an imputer saves for its ranker."""
    if ranking is None:
        return {}, {}
    attrs, arrays = ranker.stored() if (ranker := ranking.if_affordable()) else (None, {})
    return {"ranker": attrs, "ranker_seed": ranking.seed}, arrays


def restored_ranker(stored: Bundle) -> DeferredRanker | None:
    """Return a saved imputer's ranker, or None for an imputer of version 0.2.0."""
    from bigsvd.recommendation.ranker import Ranker

    if "ranker" not in stored.attrs:
        return None
    fitted = Ranker.restore(stored) if stored.attrs["ranker"] else None
    return DeferredRanker(fitted, None, stored.attrs["ranker_seed"])
