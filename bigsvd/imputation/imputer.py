"""The ``Imputer``: a fitted model of the gaps, which fills new rows and can be saved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from bigsvd.blocks.align import aligned
from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.labels import Axis, Labelled, Quantity, naming_cells, require_same_quantity
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.budget import Budget
from bigsvd.execution.context import budget_for, inherited_options, using
from bigsvd.execution.orientation import by_rows
from bigsvd.imputation.categories.category import (
    Category,
    WidenedAxis,
    from_json,
    to_json,
)
from bigsvd.imputation.categories.ratings import FromNumbers
from bigsvd.imputation.categories.relabel import as_labels
from bigsvd.imputation.filling import Filler
from bigsvd.imputation.grids.adjustments import Adjustments
from bigsvd.imputation.printing import error_line, order_line, wild_lines
from bigsvd.imputation.saving import restored_filler, stored_filler
from bigsvd.imputation.timeline.arranging import arrange, as_column
from bigsvd.imputation.timeline.past import Past
from bigsvd.imputation.timeline.timeline import Timeline
from bigsvd.imputation.views import Viewer, Views, ViewsInGivenRows
from bigsvd.io.maps import as_row_of
from bigsvd.matrix import Matrix
from bigsvd.matrix.description import columns_used
from bigsvd.matrix.matrix import as_matrix_for
from bigsvd.models.diagnostics import SHOWN, GapDiagnostics, effort, table_lines
from bigsvd.models.stored import COLUMN, VERSIONS, Arrays, content_id, with_id
from bigsvd.options.imputing import ORDERED_METHOD, ImputeOptions
from bigsvd.options.reading import WithCategories, listed
from bigsvd.options.running import RunOptions
from bigsvd.recommendation.deferred import (
    DeferredRanker,
    predictor_for,
    restored_ranker,
    stored_ranker,
)
from bigsvd.recommendation.keys import in_known_columns
from bigsvd.recommendation.lists import Lists
from bigsvd.recommendation.ratings import Predictor, Ratings

if TYPE_CHECKING:
    from bigsvd.io.zarrs.bundle import Bundle


@dataclass(frozen=True, eq=False)
class HiddenCells:
    """Some of the cells that the error was measured on, in the data's units."""

    columns: Array
    truth: Array
    guess: Array
    of_categories: HiddenCells | None = None
    """All the hidden cells of indicators, until the categories have been scored on them."""


@dataclass(frozen=True, eq=False, repr=False)
class Imputer:
    """A fitted model of the gaps. It fills new rows with no refit."""

    filler: Filler
    columns: Axis
    mean: Array
    deviation: Array
    """Both describe each column's observed cells, and are NaN for a column that was left out."""
    trial: HiddenCells
    diagnostics: GapDiagnostics
    run_options: RunOptions
    quantity: Quantity | None
    """The variable and the unit of the fitted data, if it stated them."""
    past: Past | None = None
    """For a model that uses neighbouring rows, the last that it saw. ``id`` leaves them out."""
    categories: tuple[Category, ...] = field(default=(), kw_only=True)
    """Those of a table. ``filler`` then has their indicators too, after ``columns``."""
    ranking: DeferredRanker | None = field(default_factory=DeferredRanker, kw_only=True)
    """What orders its lists. An imputer of version 0.2.0 has none, and goes by expected values."""
    adjustments: Adjustments = field(default_factory=Adjustments, kw_only=True)
    """The land mask and the seasonal normals, which are taken out before ``filler`` sees rows."""

    @property
    def rank(self) -> int:
        return self.diagnostics.rank

    @property
    def has_rank(self) -> bool:
        """Whether the rank is a setting of this kind of model, and so worth showing."""
        return bool(self.filler.model.ranks) and self.filler.ordered is None

    @property
    def fills_maps(self) -> bool:
        """Whether it fills a grid from neighbouring cells."""
        ordered = self.filler.ordered
        return bool(ordered and not ordered.needs_order and self.columns.grid)

    @property
    def error_in_units(self) -> str:
        """The RMSE on the hidden cells, as text with its unit, for columns that share one."""
        error = np.sqrt(np.mean(np.square(self.trial.guess - self.trial.truth)))
        return f"{error:.3g} {(self.quantity and self.quantity.units) or ''}".strip()

    @cached_property
    def id(self) -> str:
        """A hash of everything that the fills and their standard errors depend on."""
        filler = self.filler
        _, *units = filler.units.arrays().values()  # The NaN in ``mean`` tell the kept columns.
        parts = (*filler.model.arrays().values(), self.mean, *units)
        if filler.ordered:
            parts += (*filler.ordered.arrays().values(), np.array(filler.ordered_calibration))
        parts += tuple(x for _, x in self.adjustments.stored()[1].values())
        named = (str(to_json([x])) for x in self.categories)
        return content_id(self.columns, *parts, *named, filler.calibration, filler.min_observed)

    def fill(self, new_rows: Any) -> Matrix:
        """Return ``new_rows`` with their gaps filled, lazily and with no refit."""
        return self.views(new_rows)("filled", 0)

    def views(self, new_rows: Any) -> Viewer:
        """Return a function that makes each lazy matrix of ``new_rows``, from a kind and a seed."""
        with self.reading(new_rows) as (data, budget):
            if not (self.categories or data.originals):
                return self.plain_views(data)
            from bigsvd.imputation.categories.views import table_viewer

            parts = self.categories, self.filler.min_observed, self.widened.plain_views
            return table_viewer(data, *parts, self.series_labels(ImputeOptions()), budget)

    def series_labels(self, options: ImputeOptions) -> list[str] | None:
        """Return the labels that tell new rows' series apart, or None if empty rows are wanted."""
        if options.ordered or (self.past and self.past.vouched):
            return None
        known = self.past.series_titles if self.past else []
        return known if options.series is None else listed(options.series)

    def plain_views(self, rows: Labelled, seed: int | None = None) -> Viewer:
        """Return the views of ``rows`` with no categories. A ``seed`` draws the parameters too."""
        filler = self.filler if seed is None or self.filler.ordered else self.filler.perturbed(seed)
        with self.reading(rows) as (given, budget):
            data = self.adjustments.apply(given, budget)
            timeline = self.arranged(data, ImputeOptions(), budget)
            data, order = (timeline.on_steps, timeline.order) if timeline else (data, None)
            data = replace(data, source=by_rows(data.source, budget))
            quantity = data.quantity or self.quantity
            views = Views(data, filler, quantity, budget.options, None, order)
            view = self.in_given_rows(views, timeline, budget) if timeline else views
            return self.adjustments.undone(view, given, budget)

    @property
    def widened(self) -> Imputer:
        """The same model as one of a plain matrix, which has the indicators among its columns."""
        if not self.categories:
            return self
        columns = WidenedAxis.of(self.columns, self.categories)
        shares = (
            np.divide(x.counts[1:], sum(x.counts)) for x in self.categories if x.column is None
        )
        mean = np.concatenate([self.mean, *shares])
        mean[np.setdiff1d(np.arange(columns.size), self.filler.units.kept)] = np.nan
        added = mean[self.columns.size :]
        deviation = np.append(self.deviation, np.sqrt(added * (1 - added)))
        return replace(self, columns=columns, mean=mean, deviation=deviation, categories=())

    @property
    def _predictor(self) -> Predictor:
        return FromNumbers(self.filler, self.columns.size) if self.categories else self.filler

    def arranged(self, data: Labelled, options: ImputeOptions, budget: Budget) -> Timeline | None:
        """Return the timeline of new rows, or None if each of them is to be filled alone."""
        if (past := self.past) is None:
            return None
        past = replace(past, values=past.values[:, : self.columns.size])  # less any indicators
        if past.clock is None and len(past.values) and data.rows.size:  # Only the cells can tell.
            source = data.source
            first = dense(
                source.read(slice(0, 1), source.all_columns), source.layout.absent_missing
            )
            if not past.leads_into(first[0], self.mean, self.deviation):
                past = past.without_rows()
        with naming_cells(data):
            timeline = arrange(data, options, budget, past)
            return timeline and timeline.sparing_empty_series(budget)

    def in_given_rows(
        self, views: Views, timeline: Timeline, budget: Budget
    ) -> Views | ViewsInGivenRows:
        """Return ``views`` of the steps of ``timeline`` as views of the rows that it came from."""
        if timeline.is_as_given:
            return views
        errors = np.nan_to_num(self.diagnostics.error, nan=1) * self.deviation
        return ViewsInGivenRows(views, timeline, errors, budget.memory)

    def predict(self, rated: Any, pairs: Any) -> Matrix:
        """Return the value at each (row, column) of ``pairs``, given the cells in ``rated``."""
        if self.adjustments.anomaly:
            raise InputError("a model of anomalies cannot predict single cells; use impute or fill")
        with self.reading(rated, drop_unknown=True) as (data, budget):
            return Ratings(data, self.columns, self._predictor, budget).predict(pairs)

    def recommend(self, rated: Any, top: int = 10, users: Any = None) -> Lists:
        """Return the ``top`` unseen items of each row of ``rated``, or of those ``users``."""
        with self.reading(rated, drop_unknown=True) as (data, budget):
            if self.ranking is None:
                lists = Ratings(data, self.columns, self._predictor, budget).recommend(top, users)
                return Lists(lists, self, {}, "")
            ranker = self.ranking.for_rows(data, self._predictor, budget)
            lists = ranker.lists(data, predictor_for(data, self._predictor), top, users, budget)
            whole = with_id(replace(self, ranking=DeferredRanker(ranker)), self.id)
            return ranker.described(lists, whole)

    def similar(self, top: int = 10, items: Any = None) -> Lists:
        """Return the ``top`` items that are most like each item, or like each of ``items``."""
        return (self.ranking or DeferredRanker()).similar(self, top, items)

    @property
    def input_columns(self) -> Axis:
        return self.columns

    def relabelled(self, data: Labelled) -> Labelled:
        """Move to the labels any columns that the model knows as labels but were read as data."""
        if self.columns.names is None:
            return data
        return as_labels(data, {*self.diagnostics.labels} - {*self.columns.headings()})

    @contextmanager
    def reading(self, x: Any, drop_unknown: bool = False) -> Iterator[tuple[Labelled, Budget]]:
        """Open ``x`` in the model's columns. Results made inside remember the model's options."""
        with using(inherited_options(self.run_options)):
            data = as_matrix_for(self, x, WithCategories()).data
            data = as_column(data) if self.columns.size == 1 else data
            data = as_row_of(self.relabelled(data), self.columns)
            require_same_quantity(data, self.quantity, "the model")
            if data.source.layout.absent_missing or (drop_unknown and data.source.layout.sparse):
                data = in_known_columns(data, self.columns, drop_unknown)
            yield aligned(data, self.columns, "the model"), budget_for()

    def summary(self) -> dict[str, Any]:
        """Return the model's figures, ready for JSON, with None in place of NaN."""
        figures = {k: None if v != v else v for k, v in asdict(self.diagnostics).items()}
        return {
            "kind": "imputer",
            "id": self.id,
            "rank": self.rank,
            "n_columns": self.columns.size,
            "left_out_columns": self.left_out(),
            "diagnostics": figures,
            **(self.ranking.figures() if self.ranking else {}),
        }

    def left_out(self, most: int = 20) -> list[str]:
        """Name the first of the columns that had too few observed cells."""
        return [self.columns.describe(int(i)) for i in np.flatnonzero(np.isnan(self.mean))[:most]]

    def __repr__(self) -> str:
        found = self.diagnostics
        model = f"{found.method} at rank {found.rank}" if self.has_rank else found.method
        reason = f", since {found.rank_reason}" if found.rank_reason else ""
        lines = [f"imputer of {self.columns.size:,} columns: {model}{reason}", error_line(found)]
        if (
            not self.categories
            and np.nanmax(self.deviation) == 0
            and np.nanmin(self.mean) == np.nanmax(self.mean)
        ):
            lines[1] = "all values are equal, as clicks are, so they have no error to measure"
        lines += [str(self.ranking.fitted.quality)] if self.ranking and self.ranking.fitted else []
        if self.fills_maps and found.hidden_cells:
            lines.append(f"kriged from neighbouring cells, with an error of {self.error_in_units}")
        if anomaly := self.adjustments.anomaly:
            lines.append(f"deviations are those of anomalies by {anomaly.setting}")
        lines += [order_line(found)] if found.method == ORDERED_METHOD else []
        lines = [
            *filter(None, lines),
            *table_lines(vars(found)),
            *wild_lines(found),
            *effort(found),
        ]
        if found.empty_columns and self.columns.grid is None:
            more = ", ..." if found.empty_columns > SHOWN else ""
            lines.append(f"columns left out: {', '.join(self.left_out(SHOWN))}{more}")
        return "\n".join(lines + columns_used(self.columns, found.labels))

    def save(
        self, path: str | PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        """Save the model as a zarr folder, which ``bigsvd.load`` opens."""
        from bigsvd.io.zarrs import bundle

        bundle.save(path, "imputer", *self.stored(), {"column": self.columns}, storage_options)

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        """Return the attributes and the arrays that ``restore`` rebuilds it from."""
        attrs, arrays = stored_filler(self.filler)
        own_attrs, own_arrays = self.adjustments.stored()
        attrs, arrays = attrs | own_attrs, arrays | own_arrays
        if self.past:
            attrs["past"], rows = self.past.stored()
            arrays |= rows
        arrays |= {
            "mean": (COLUMN, self.mean),
            "deviation": (COLUMN, self.deviation),
            "trial_columns": (("hidden_cell",), self.trial.columns),
            "trial_truth": (("hidden_cell",), self.trial.truth),
            "trial_guess": (("hidden_cell",), self.trial.guess),
        }
        attrs |= {
            "model_version": VERSIONS["imputer"],
            "id": self.id,
            "diagnostics": self.summary()["diagnostics"],
            "quantity": self.quantity and self.quantity.to_json(),
            "categories": to_json(self.categories),
        }
        ranker_attrs, ranker_arrays = stored_ranker(self.ranking)
        return attrs | ranker_attrs, arrays | ranker_arrays


def restore(stored: Bundle) -> Imputer:
    """Rebuild the imputer that ``Imputer.save`` stored."""
    arrays, attrs = stored.arrays, stored.attrs
    figures: dict[str, Any] = {
        k: np.nan if v is None else v for k, v in attrs["diagnostics"].items()
    }
    return Imputer(
        restored_filler(stored),
        stored.axes["column"],
        arrays["mean"],
        arrays["deviation"],
        HiddenCells(arrays["trial_columns"], arrays["trial_truth"], arrays["trial_guess"]),
        GapDiagnostics(**figures),
        inherited_options(),
        Quantity.from_json(attrs.get("quantity")),
        Past.restored(attrs, arrays),
        categories=from_json(attrs.get("categories", [])),
        ranking=restored_ranker(stored),
        adjustments=Adjustments.restored(attrs, arrays),
    )
