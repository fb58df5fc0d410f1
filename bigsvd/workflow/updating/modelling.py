"""One night of a ``pca`` or ``svd`` stage: its columns, its drift, its update and its axes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import partial

import numpy as np

from bigsvd.decompose.drift import Drift, departures
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import NoRowsError, ParameterError, UnseenPeriodError, log
from bigsvd.matrix import Matrix
from bigsvd.prepare.anomaly import BasePeriod
from bigsvd.workflow.describing import StageOutput, described_model
from bigsvd.workflow.inputs.files import joined, row_range
from bigsvd.workflow.inputs.night import by_day
from bigsvd.workflow.output.kept import model_to_continue, stored_model
from bigsvd.workflow.records import Part, Result
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.checks import DRIFT
from bigsvd.workflow.spec.days import spans_for
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.updating.absorbing import Absorber
from bigsvd.workflow.updating.axes import (
    PARTED,
    axes_loss,
    lacks_periods,
    same_features,
    with_new_periods,
)
from bigsvd.workflow.updating.columns import for_model, named, with_columns, without_columns

ROTATION, TURNED_SHARE = 10.0, 0.005
"""A turn away from near-equal components is reported past these degrees and share of variance."""


class ModelNight:
    """``results`` has the earlier stages' results, and ``fit(rows, **changes)`` calls the verb."""

    def __init__(
        self,
        plan: RunPlan,
        stage: Stage,
        results: Mapping[str, Result],
        fit: Callable[..., Decomposition],
    ) -> None:
        self.plan, self.stage, self.results, self.store = plan, stage, results, plan.output.store
        self.absorber = Absorber(plan, stage, fit)
        self.source = imputer = plan.pipeline.data_source(stage)
        while imputer and not imputer.keeps_rows:
            imputer = plan.pipeline.data_source(imputer)
        filling = results[imputer.name].summary if imputer else {}
        self.joined: list[str] = filling.get("joined", [])
        self.waiting = list(filling.get("learning", {}).get("waiting", ()))
        """The columns that the imputer has just taken in, and those that it has yet to."""

    def run(self, rows: Matrix) -> StageOutput:
        """Return the model of the rows that count, now that ``rows`` have come."""
        rows, absorber = without_columns(rows, self.waiting), self.absorber
        if self.plan.night.fresh:
            spans = self.plan.night.spans
            own = spans_for(spans, len(rows))
            model = absorber.with_early_rows(
                absorber.first_fit(rows, spans),
                lambda x: row_range(rows, *own[x[0].day]) if own else None,
            )
            output = described_model(model)
            output.files[".axes.zarr"] = model
            if min(spans) < absorber.first and lacks_periods(model):  # older days are scored too
                output.files[".axes.zarr"] = with_new_periods(model, absorber.fit(rows), rows)
            _warn_of_short_base(self.stage.name, model)
        else:
            published = self.plan.published[self.stage.name]
            before = model_to_continue(self.store, self.stage.name, published)
            known = for_model(rows, before)
            drift = _drift(before, known)
            model = self._updated(before, rows, known)
            model = absorber.with_early_rows(model, partial(self._history, for_model(rows, model)))
            output = described_model(model)
            if before.diagnostics.converged and not model.diagnostics.converged:
                output.notes.append(
                    f"{self.stage.name} is no longer within tol of one fit on its rows; "
                    "diagnostics.error in its summary says how far it may be"
                )
            self._add_axes(model, rows, output)
            if drift:
                self._add_drift(drift, before, model, known, output)
        output.summary["counting"] = absorber.counting()
        output.notes, output.sums = absorber.notes + output.notes, absorber.new_sums
        return output

    def _updated(self, before: Decomposition, rows: Matrix, known: Matrix) -> Decomposition:
        """Absorb ``rows``, which are ``known`` in the model's columns. New ones may join it."""
        name, absorber = self.stage.name, self.absorber
        if self.joined and (whole := self._history(rows, absorber.parts)) is not None:
            with suppress(ParameterError):  # its weights, say, do not cover them
                model = absorber.refit(before, whole)
                absorber.notes.append(f"{name} now includes {named(self.joined)}")
                return model
        if rows.columns and known.columns:
            unused = set(rows.data.columns.headings()) - set(known.data.columns.headings())
            absorber.notes += [f"{name} leaves out {named(sorted(unused))}"] if unused else []
        return absorber.update(before, known, partial(self._history, known))

    def _history(self, tonight: Matrix, parts: list[Part]) -> Matrix | None:
        """Return the stage's input for ``parts``, in the columns of ``tonight``, if it is kept."""
        plan, source, columns = self.plan, self.source, tonight.data.columns
        assert plan.incremental is not None
        if source is None or (source is plan.incremental.stage and source.function.only_opens):
            if not plan.incremental.can_read(parts):
                return None
            return with_columns(plan.incremental.matrix(parts, source or self.stage), columns)
        days, day = by_day(parts), plan.days[-1]
        pieces = {}
        for old in (x for x in days if x != day or plan.days_that_grow()):
            absorbed = [x for x in days[old] if x not in plan.night.parts]
            if plan.kept.has(source, old):
                pieces[old] = [plan.kept.matrix(source, old)]
            elif source is plan.kept.keeper and plan.incremental.can_read(absorbed):
                pieces[old] = [plan.incremental.matrix(absorbed, plan.incremental.stage)]
            else:
                return None
        pieces[day] = [*pieces.get(day, []), tonight]
        rows = joined([piece for x in days for piece in pieces[x]])
        if source.keeps_rows:  # Days from before a column joined have gaps, as do 0.2.0's.
            imputer = stored_model(self.store, source.name, self.results[source.name])
            rows = imputer.fill(with_columns(rows, imputer.columns))
        return with_columns(without_columns(rows, self.waiting), columns)

    def _add_axes(self, model: Decomposition, rows: Matrix, output: StageOutput) -> None:
        """Pass on the axes of the first fit or last refit, and say if it is time for new ones."""
        name, pipeline = self.stage.name, self.plan.pipeline
        published = self.plan.published[name]
        key, axes = (
            published.files.get(f"{name}.axes.zarr"),
            model_to_continue(self.store, name, published, axes=True),
        )
        output.files[".axes.zarr"] = key or published.files[f"{name}.zarr"]
        if (extended := with_new_periods(axes, model, rows)) is not axes:
            output.files[".axes.zarr"] = extended
        output.measures["axes_loss"] = loss = axes_loss(axes, model)
        users = (x for x in pipeline.stages.values() if x.upstream.get("model") == [name])
        if not any(map(pipeline.uses_axes, users)):
            return
        if not key:
            output.notes.append(
                f"scores are on the axes in {name}.axes.zarr from now on; earlier days each have "
                "their own until a --refit"
            )
        if loss > PARTED:
            output.notes.append(
                f"{name} has parted from the axes of the scores, which miss a further {loss:.0%} "
                "of the variance; --refit scores every day again, on new axes"
            )

    def _add_drift(
        self,
        drift: Drift,
        before: Decomposition,
        model: Decomposition,
        rows: Matrix,
        output: StageOutput,
    ) -> None:
        """Add how ``rows`` differed from the model ``before`` them, and how they moved it."""
        changes = model.changes_from(before) if same_features(model, before) else []
        angles = departures(before, model) if changes else []
        shares = model.unrotated.explained_variance_ratio
        for i, (angle, share) in enumerate(zip(angles, shares, strict=False), 1):
            if angle > ROTATION and share * np.sin(np.radians(angle)) ** 2 > TURNED_SHARE:
                log.warning("component %d has turned by %.1f°", i, angle)
        night = {"day": str(self.plan.days[-1]), "model": model.id, **drift.summary()}
        night["rotation"] = max((change.angle for change in changes), default=0.0)
        output.files[".outliers.zarr"] = Matrix(before.outliers(rows).data, {"model_id": before.id})
        output.summary.update(drift=night, changes=[asdict(x) for x in changes])
        output.measures.update(rows=drift.rows, **{name: night[name] for name in DRIFT})


def _warn_of_short_base(name: str, model: Decomposition) -> None:
    for step in (x for x in model.preparation.steps if isinstance(x, BasePeriod)):
        if lacking := int(step.unseen.sum()):
            message = "%s has no normals for %d of the %d periods; nights in those will fail "
            log.warning(message + "unless they are in its base", name, lacking, step.period_count)


def _drift(model: Decomposition, rows: Matrix) -> Drift | None:
    try:
        return model.drift(rows)
    except UnseenPeriodError:
        log.warning("drift is not measured, since some rows are the first of their month or day")
    except NoRowsError:
        log.warning("drift is not measured, since every row is empty")
    return None
