"""The ``Ranker``: a fitted model of what users choose and like, which makes lists."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.align import aligned
from bigsvd.blocks.arithmetic import mapped, times
from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.memory import SparseSource
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.execution.orientation import by_rows
from bigsvd.matrix import as_matrix
from bigsvd.models.stored import VERSIONS, Arrays, content_id
from bigsvd.options.running import RunOptions
from bigsvd.recommendation.feedback import Feedback, Lines
from bigsvd.recommendation.hidden import Quality
from bigsvd.recommendation.keys import in_known_columns
from bigsvd.recommendation.lists import Lister, Lists, Scorer, best_unseen
from bigsvd.recommendation.ratings import Predictor, Ratings
from bigsvd.recommendation.similar import similar_items

if TYPE_CHECKING:
    from bigsvd.io.zarrs.bundle import Bundle

_ARRAYS = {"factors": ("ranker_component", "column"), "popularity": ("column",)}


@dataclass(frozen=True)
class Settings:
    """What is chosen on hidden lines. The defaults serve where there are too few of those."""

    rank: int = 256
    ridge: float = 2.0
    """Component i weighs s_i² / (s_i² + ridge * s_50²), where s are the singular values."""
    item_damping: float = 0.15
    """An item's column is divided by its popularity to this power before the decomposition."""
    popularity_weight: float = 1e-4
    """How much popularity adds to a score. So little only orders the items that tie."""
    prediction_weight: float = 0.0
    """How much each deviation of the predicted rating adds to a score."""
    by_prediction: bool = False
    """Whether lists follow the predicted rating alone."""

    def item_scale(self, popularity: Array) -> Array:
        """Return what each item's column is multiplied by, shape (n,)."""
        return np.asarray(popularity.clip(1) ** -self.item_damping, np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Ranker:
    """Scores a user's row of weights x as ``x D FᵀF / D``: a ridge regression of x on itself.

    F is ``factors``, and D is the diagonal ``item_scale``. It keeps nothing for each user.
    """

    columns: Axis
    feedback: Feedback
    factors: Array
    """The components, each times the root of its weight, shape (k, n)."""
    popularity: Array
    """The sum of each item's weights, shape (n,)."""
    settings: Settings
    quality: Quality
    run_options: RunOptions

    @cached_property
    def id(self) -> str:
        """A hash of everything that its scores depend on."""
        return content_id(self.columns, self.factors, self.popularity, self.feedback, self.settings)

    def recommend(self, rated: Any, top: int = 10, users: Any = None) -> Lists:
        """Return the ``top`` unseen items of each row of ``rated``, or of those ``users``."""
        with using(inherited_options(self.run_options)):
            data = in_columns(as_matrix(rated).data, self.columns)
            return self.described(self.lists(data, None, top, users, budget_for()), self)

    def similar(self, top: int = 10, items: Any = None) -> Lists:
        """Return the ``top`` items that are most like each item, or like each of ``items``."""
        with using(inherited_options(self.run_options)):
            found = similar_items(
                self.factors, self.popularity, self.columns, top, items, budget_for()
            )
            return Lists(found, self, {}, "")

    def lists(
        self, data: Labelled, predictor: Predictor | None, top: int, users: Any, budget: Budget
    ) -> Labelled:
        """Return the lists of ``data``'s rows. With a ``predictor``, their values are ratings."""
        if predictor and self.settings.by_prediction:
            return Ratings(data, self.columns, predictor, budget).recommend(top, users)
        scorer, n = self.scorer(predictor), self.columns.size
        rated = predictor if self.feedback.kind != "clicks" else None

        def best(strip: Block, top: int) -> tuple[Array, Array]:
            columns, scores = best_unseen(scorer(strip), strip, top)
            return columns, _predicted(rated, strip, columns, scores) if rated else scores

        fixed, one_row = (predictor.working_bytes(x, True) if predictor else 0 for x in (0, 1))
        row = one_row - fixed + n * (24 if predictor else 6)
        name = "prediction" if rated else "score"
        lister = Lister(best, self.columns, name, 3 * self.factors.nbytes + fixed, row)
        lines = lines_of(data, predictor is not None, budget)
        return lister.lists(replace(data, source=lines), top, users, budget)

    def described(self, lists: Labelled, model: Any) -> Lists:
        """Return ``lists`` with the figures of this ranker, which ``model`` is or holds."""
        return Lists(lists, model, asdict(self.quality), str(self.quality))

    def scorer(self, predictor: Predictor | None) -> Scorer:
        """Return the function that scores strips of ``Lines``."""
        settings, weights, n = self.settings, self.feedback.weights, self.columns.size
        scale = settings.item_scale(self.popularity)
        encoder = np.multiply(self.factors.T, scale[:, None], order="C")
        decoder = np.empty((len(self.factors) + 1, n), np.float32)
        np.divide(self.factors, -scale, out=decoder[:-1])
        # Users' vectors have a length of 1 and items' at most that, so scores lie within ±1.
        decoder[:-1] /= np.sqrt(np.einsum("ij,ij->j", decoder[:-1], decoder[:-1]).max()) or 1
        decoder[-1] = -self.popularity / (self.popularity.max() or 1)
        per_unit = settings.prediction_weight / self.feedback.spread
        kept = slice(None) if not predictor or len(predictor.units.kept) == n else None

        def negated(strip: Block) -> Array:
            user_vectors = times(mapped(strip, weights), encoder)
            lengths = np.linalg.norm(user_vectors, axis=1, keepdims=True)
            # A user with no history gets the most popular items.
            popular = np.where(lengths > 0, settings.popularity_weight, 1).astype(np.float32)
            scores: Array = np.hstack([user_vectors / lengths.clip(1e-30), popular]) @ decoder
            if predictor and per_unit:
                expected = predictor.ranking(standardized(predictor, strip))
                expected *= per_unit * (lengths > 0)
                scores[:, kept or predictor.units.kept] += expected
            if predictor and not kept:  # The imputer left these items out.
                scores[:, np.isin(np.arange(n), predictor.units.kept, invert=True)] = np.inf
            return scores

        return negated

    def summary(self) -> dict[str, Any]:
        """Return the model's figures, ready for JSON."""
        figures = {"kind": "ranker", "id": self.id, "n_columns": self.columns.size}
        return figures | self.stored()[0]

    def __repr__(self) -> str:
        model = "predicted rating" if self.settings.by_prediction else f"rank {len(self.factors)}"
        items = f"{self.columns.size:,} items from {self.feedback.kind}"
        return f"ranker of {items}: {model}\n{self.quality}"

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Return the attributes and the arrays that ``restore`` rebuilds it from."""
        attrs = {"feedback": asdict(self.feedback), "settings": asdict(self.settings)}
        arrays = {f"ranker_{name}": (dims, getattr(self, name)) for name, dims in _ARRAYS.items()}
        return attrs | {"quality": asdict(self.quality)}, arrays

    def save(
        self, path: str | PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Save the model as a zarr folder, which ``bigsvd.load`` opens."""
        from bigsvd.io.zarrs import bundle

        own, arrays = self.stored()
        attrs = {"model_version": VERSIONS["ranker"], "id": self.id, "ranker": own}
        bundle.save(path, "ranker", attrs, arrays, {"column": self.columns}, storage_options)

    @classmethod
    def restore(cls, stored: Bundle) -> Ranker:
        """Rebuild a ranker that was saved on its own or inside an imputer."""
        own = stored.attrs["ranker"]
        return cls(
            stored.axes["column"],
            Feedback(**own["feedback"]),
            stored.arrays["ranker_factors"],
            stored.arrays["ranker_popularity"],
            Settings(**own["settings"]),
            Quality(**own["quality"]),
            inherited_options(),
        )


def in_columns(data: Labelled, columns: Axis) -> Labelled:
    """Return ``data`` in a model's ``columns``. Sparse data may lack some items, and add others."""
    if data.source.layout.sparse:
        data = in_known_columns(data, columns, drop_unknown=True)
    return aligned(data, columns, "the model")


def lines_of(data: Labelled, has_gaps: bool, budget: Budget) -> Lines:
    """Return the lines of ``data``. A dense table's zeros are lines only if it ``has_gaps``."""
    layout = data.source.layout
    return Lines(by_rows(data.source, budget), layout.absent_missing if layout.sparse else has_gaps)


def standardized(predictor: Predictor, strip: Block) -> Block:
    """Return a strip of ``Lines`` in the form that ``predictor`` takes."""
    view = predictor.standardized(SparseSource(strip, absent_missing=True))
    return view.read(view.all_rows, view.all_columns)


def _predicted(predictor: Predictor, strip: Block, columns: Array, scores: Array) -> Array:
    """Return the predicted ratings of the lists' ``columns``, and NaN where ``scores`` is."""
    rows, ranks = np.nonzero(~np.isnan(scores))
    in_model = np.searchsorted(predictor.units.kept, columns[rows, ranks])
    values = np.full(scores.shape, np.nan)
    if len(rows):
        block = standardized(predictor, strip)
        values[rows, ranks] = predictor.predict(block, rows, in_model)[:, 0]
    return values
