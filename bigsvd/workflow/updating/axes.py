"""Measures how far a moving model has parted from the fixed axes that scores are kept on."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.widen import in_columns
from bigsvd.decompose.model import Decomposition
from bigsvd.execution.context import budget_for
from bigsvd.matrix import Matrix
from bigsvd.models.stored import with_id
from bigsvd.prepare.anomaly import Seasonal
from bigsvd.workflow.updating.columns import for_model

PARTED = 0.05
"""A refit is advised once the axes miss this much more of the variance than the model does."""


def same_features(one: Decomposition, other: Decomposition) -> bool:
    """Say whether two models have as many columns, and kept the same ones of their input."""
    kept = [np.asarray(x.preparation.kept) for x in (one, other)]
    return one.columns.size == other.columns.size and np.array_equal(kept[0], kept[1])


def lacks_periods(model: Decomposition) -> bool:
    """Say whether ``model`` takes anomalies, and has no normals for some month or day."""
    return any(isinstance(x, Seasonal) and x.unseen.any() for x in model.preparation.steps)


def with_new_periods(axes: Decomposition, model: Decomposition, rows: Matrix) -> Decomposition:
    """Give ``axes`` the normals of any month or day that only ``model`` has seen, if there is one.

    No earlier score is from such a period, so none changes, and the id stays. If ``model``
    has other columns than ``axes``, the normals come from its newest ``rows``.
    """
    steps = list(axes.preparation.steps)
    for i, step in enumerate(steps):
        if not (isinstance(step, Seasonal) and step.unseen.any()):
            continue
        if same_features(axes, model):
            new = model.preparation.steps[i].state["normals"]
        else:
            new = _normals_of(rows, axes, step)
        if (step.unseen & ~np.isnan(new[:, 0])).any():
            normals = np.where(step.unseen[:, None], new, step.state["normals"])
            steps[i] = replace(step, state={**step.state, "normals": normals})
            preparation = replace(axes.preparation, steps=tuple(steps))
            return with_id(replace(axes, preparation=preparation), axes.id)
    return axes


def _normals_of(rows: Matrix, axes: Decomposition, step: Seasonal) -> Any:
    """Return the normals that one ``step`` of ``axes`` would find in ``rows``, or else its own."""
    with axes.reading(for_model(rows, axes), prepare=False) as data:
        budget, steps = budget_for(), axes.preparation.steps
        for earlier in steps[: steps.index(step)]:
            data = earlier.apply(data, budget)
        inside = step.inside(data)
        return step.normals_of(inside, budget) if inside else step.state["normals"]


def axes_loss(axes: Decomposition, model: Decomposition) -> float:
    """Return the share of the variance that ``model`` explains, less that which ``axes`` do.

    Both are judged on the model's rows, in its scaling. So components that turn or swap among
    themselves lose nothing, and a mean that has moved off the axes does.
    """
    axes, model = axes.unrotated, model.unrotated
    factors, moments = np.nan_to_num(model.factors), model.moments
    own = np.nan_to_num(axes.factors)
    patterns = np.divide(axes.components, own, out=np.zeros(axes.components.shape), where=own != 0)
    rows = np.vstack([patterns, axes.mean])
    data = Labelled(DenseSource(rows), Axis(len(rows)), axes.columns)
    source = in_columns(data, model.columns).source
    rows = source.read(source.all_rows, source.all_columns)
    basis = np.linalg.qr((np.nan_to_num(rows[:-1]) * factors).T)[0]
    if moments.scatter is not None:
        scaled = basis * factors[:, None]
        kept = np.sum(scaled * (moments.scatter @ scaled))
    elif moments.root is not None:
        kept = np.sum((moments.root @ (basis * factors[:, None])) ** 2)
    else:
        kept = np.sum((np.nan_to_num(model.components) @ basis).T ** 2 * model.singular_values**2)
    offset = np.nan_to_num(model.mean - rows[-1]) * factors
    missed = moments.weight * (offset @ offset - np.sum((offset @ basis) ** 2))
    explained = model.singular_values @ model.singular_values
    return float(np.clip((explained - kept + missed) / (explained + model.remainder or 1), 0, 1))
