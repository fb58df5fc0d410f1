"""Fits a ``Ranker``: hides some lines, chooses the settings on them, and refits on every line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled, naming_cells
from bigsvd.blocks.source import Array, Block, Source
from bigsvd.errors import InputError, log
from bigsvd.execution.budget import Budget
from bigsvd.execution.sweep import sweep
from bigsvd.recommendation import hidden
from bigsvd.recommendation.components import RANKS, Search, eigenpairs
from bigsvd.recommendation.feedback import Damped, Feedback, Lines, Weighted, Without
from bigsvd.recommendation.hidden import Quality, gain_in_errors
from bigsvd.recommendation.lists import Scorer
from bigsvd.recommendation.ranker import Ranker, Settings, lines_of, standardized
from bigsvd.recommendation.ratings import Predictor

STEPS = 3
"""The power steps of each search. The last search starts from what the one before it found."""
REFERENCE = 50
"""The ridge is a multiple of this eigenvalue, or of an earlier one where there are few."""
SETTING_VALUES: dict[str, tuple[Any, ...]] = {
    "ridge": (0.03, 0.1, 0.3, 0.6, 1.2, 2.0, 3.0, 5.0, 10.0, 30.0),
    "item_damping": (-0.15, -0.05, 0.05, 0.15, 0.3, 0.5),
    "rank": (2, 4, 8, 16, 32, 64, 128, 256),
    "popularity_weight": (1e-4, 0.1, 0.3, 1.0, 3.0, 100.0),
    "prediction_weight": (0.0, 0.05, 0.15, 0.5, 1.5),
}
"""The values that each setting may take."""
WORTH_A_STEP, CLEAR_LOSS = 0.5, 2.0
"""Changes of NDCG, in standard errors: to move a setting, and to stop trying lower ranks."""
OVER_PREDICTIONS = {"sparse": 1.0, "dense": 4.0}
"""The gain at which lists leave the order of the predictions. Few dense tables hold choices."""


def plan_ranker(data: Labelled, budget: Budget) -> Search:
    """Return how the components will be found, or refuse the job. It reads no data."""
    (m, n), source = data.source.shape, data.source
    if not (m and n):
        raise InputError(f"{data.name} has no {'columns' if m else 'rows'}")
    lines = Lines(source, keep_zeros=True)
    sample, scoring = hidden.working_bytes(lines)
    weights = Damped(Without(Weighted(lines, Feedback("clicks")), np.empty(0), np.empty(0)))
    return Search.plan(
        weights, scoring, budget.less(sample), f"ranking {data.name} ({m:,} x {n:,})"
    )


def fit_ranker(
    data: Labelled, predictor: Predictor | None, seed: int, budget: Budget, has_gaps: bool = False
) -> Ranker:
    """Fit a ranker to the lines of ``data``. The ``predictor``'s ratings count where they help.

    A dense table's zeros are unseen items, unless it ``has_gaps`` or a predictor of them.
    """
    layout, lines = data.source.layout, lines_of(data, has_gaps or bool(predictor), budget)
    search = plan_ranker(replace(data, source=lines.base), budget)
    if search.rank < min(RANKS[0], *lines.shape):
        message = "memory has room for %d of the %d components; more may give better lists"
        log.warning(message, search.rank, min(RANKS[0], *lines.shape))
    with naming_cells(data):
        held = hidden.hide_lines(lines, lines.keep_zeros, budget, seed)
        feedback, start = held.feedback, np.empty((0, data.columns.size), np.float32)
        settings, quality = Settings(by_prediction=not layout.sparse and bool(predictor)), Quality()

        def decomposed(feedback: Feedback, start: Array, steps: int, hide: bool) -> _Components:
            weights: Source = Weighted(lines, feedback)
            weights = Without(weights, held.rows, held.columns) if hide else weights
            popularity = sweep(weights, search.schedule, hidden.column_sums, title="popularity")
            scale, root = settings.item_scale(popularity), start[:0]
            if popularity.any():
                root = search.root(Damped(weights), scale, start, steps, seed)
            return _Components(data.columns, feedback, root, popularity, budget)

        if not len(held.liked):
            found = decomposed(feedback, start, 2 * STEPS, hide=False)
            return found.ranker(settings, quality)
        found = decomposed(feedback, start, STEPS, hide=True)
        if feedback.kind == "counts":  # It may say more that a user came than how often.
            plain = decomposed(
                replace(feedback, graded=False), found.vectors(settings), STEPS, hide=True
            )
            found = max(found, plain, key=lambda x: held.ndcg(x.scorer(settings, None)).mean())
            del plain
        rater = predictor if feedback.kind == "ratings" else None
        settings = _chosen(lambda x: held.ndcg(found.scorer(x, rater)), found, rater, layout.sparse)
        quality = held.quality(found.scorer(settings, rater), found.popularity)
        start, feedback = found.vectors(settings), found.feedback
        found.clear()
        return decomposed(feedback, start, STEPS, hide=False).ranker(settings, quality)


@dataclass(eq=False)
class _Components:
    """The result of a search, from which a ranker with any settings follows with no pass."""

    columns: Axis
    feedback: Feedback
    root: Array
    popularity: Array
    budget: Budget
    _pairs: dict[float, tuple[Array, Array]] = field(default_factory=dict)
    """The eigenvalues and vectors for the latest ``item_damping``."""

    def eigenpairs(self, settings: Settings) -> tuple[Array, Array]:
        if settings.item_damping not in self._pairs:
            self._pairs.clear()
            scale = settings.item_scale(self.popularity)
            self._pairs[settings.item_damping] = eigenpairs(self.root, scale)
        return self._pairs[settings.item_damping]

    def vectors(self, settings: Settings) -> Array:
        return self.eigenpairs(settings)[1]

    def clear(self) -> None:
        """Free the arrays, which are as large as those of the next search."""
        self.root, self._pairs = np.empty(0), {}

    def ranker(self, settings: Settings, quality: Quality) -> Ranker:
        values, vectors = self.eigenpairs(settings)
        reference = values[min(REFERENCE - 1, len(values) // 4)] if len(values) else 0
        weights = (values / (values + settings.ridge * reference))[: settings.rank]
        factors = vectors[: settings.rank] * np.sqrt(weights, dtype=np.float32)[:, None]
        settings = replace(settings, rank=len(factors))
        parts = factors, self.popularity, settings, quality, self.budget.options
        return Ranker(self.columns, self.feedback, *parts)

    def scorer(self, settings: Settings, predictor: Predictor | None) -> Scorer:
        if not (predictor and settings.by_prediction):
            return self.ranker(settings, Quality()).scorer(predictor)

        def negated(strip: Block) -> Array:
            scores = np.full(strip.shape, np.inf)
            scores[:, predictor.units.kept] = predictor.ranking(standardized(predictor, strip))
            return scores

        return negated


def _chosen(
    ndcg: Callable[[Settings], Array], found: _Components, rater: Predictor | None, sparse: bool
) -> Settings:
    """Move each setting through its values while the users' ``ndcg`` rises, until none moves."""
    best = Settings()
    scores = {best: ndcg(best)}

    def gain(new: Settings) -> float:
        if new not in scores:
            scores[new] = ndcg(new)
        return gain_in_errors(scores[new], scores[best])

    names = [name for name in SETTING_VALUES if rater or name != "prediction_weight"]
    for name in names * 2:
        for direction in (-1, 1):
            before = best
            for new in _along(best, name, direction, len(found.root)):
                if gain(new) > WORTH_A_STEP:
                    best = new
                elif gain(new) < (-CLEAR_LOSS if name == "rank" else -WORTH_A_STEP):
                    break
            if best != before:
                break
    plain = replace(best, by_prediction=True)
    needed = OVER_PREDICTIONS["sparse" if sparse else "dense"]
    return plain if rater and -gain(plain) < needed else best


def _along(settings: Settings, name: str, direction: int, most: int) -> Iterator[Settings]:
    """Yield ``settings`` with the next values of ``name``, for at ``most`` so many components."""
    values = SETTING_VALUES[name][::direction]
    for value in values[values.index(getattr(settings, name)) + 1 :]:
        if name != "rank" or value < most:
            yield replace(settings, **{name: value})
