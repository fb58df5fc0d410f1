"""Adds a night's rows to a decomposition, weighed by their day, and judges them."""

from __future__ import annotations

import logging
from dataclasses import asdict, replace
from datetime import date

from bigsvd.decompose.drift import Drift
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import UnseenPeriodError
from bigsvd.matrix import Matrix
from bigsvd.workflow.inputs.intake import Night
from bigsvd.workflow.inputs.rows import sliced
from bigsvd.workflow.output.draft import Product
from bigsvd.workflow.spec.checks import DRIFT

log = logging.getLogger("bigsvd")

ROTATION = 10.0
"""A component that turns by more degrees than this in one night is reported."""
_LIGHTEST = 1e-30


def absorb(model: Decomposition, rows: Matrix, age: int, forget: float) -> Decomposition:
    """``age`` is the days by which the rows are older than the model's newest; usually -1."""
    weight = max(forget ** abs(age), _LIGHTEST)
    if age <= 0:
        return model.update(rows, weight)
    return _weighed(_weighed(model, 1 / weight).update(rows), weight)


def weighted_by_day(fit: Decomposition, rows: Matrix, night: Night, forget: float) -> Decomposition:
    """A first fit over many days, as if each had come on its own night. ``fit`` gives the rank."""
    if forget == 1 or len(night.spans) == 1:
        return fit
    model = _weighed(fit, _LIGHTEST)
    model = replace(model, moments=replace(model.moments, rows=0, empty_rows=0))
    last = min(night.spans)
    for day, span in night.spans.items():
        model, last = absorb(model, sliced(rows, *span), (last - day).days, forget), day
    return model


def drift_of(rows: Matrix, before: Decomposition) -> Drift | None:
    """Return the drift of ``rows``, or None if they open a month or day that has no normal yet."""
    try:
        return before.drift(rows)
    except UnseenPeriodError:
        log.warning("drift is not measured, since some rows are the first of their month or day")
        return None


def judged(
    product: Product, before: Decomposition, rows: Matrix, drift: Drift, day: date
) -> Product:
    """``product``, with how the rows looked to the model ``before`` them, and how it has turned."""
    model: Decomposition = product.files[".zarr"]
    changes = model.changes_from(before)
    for change in changes:
        if change.nearest != change.component:
            log.warning("component %d has swapped with %d", change.component, change.nearest)
        elif change.angle > ROTATION:
            log.warning("component %d has turned by %.1f°", change.component, change.angle)
    rotation = max(change.angle for change in changes)
    night = {"day": str(day), "model": model.id, **drift.summary(), "rotation": rotation}
    outliers = Matrix(before.outliers(rows).data, {"model_id": before.id})
    return Product(
        product.kind,
        {**product.files, ".outliers.zarr": outliers},
        {**product.summary, "drift": night, "changes": [asdict(x) for x in changes]},
        {**product.measures, "rows": drift.rows, **{name: night[name] for name in DRIFT}},
    )


def _weighed(model: Decomposition, weight: float) -> Decomposition:
    """The model of the same rows, each with its weight multiplied."""
    return replace(
        model,
        singular_values=model.singular_values * weight**0.5,
        remainder=model.remainder * weight,
        moments=model.moments.faded(weight),
    )
