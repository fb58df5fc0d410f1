"""Measures how far a moving model has parted from the fixed axes that scores are kept on."""

from dataclasses import replace

import numpy as np

from bigsvd.blocks.labels import Axis, Labelled
from bigsvd.blocks.memory import DenseSource
from bigsvd.blocks.widen import in_columns
from bigsvd.decompose.model import Decomposition
from bigsvd.models.stored import with_id
from bigsvd.prepare.anomaly import Seasonal

PARTED = 0.05
"""A refit is advised once the axes miss this much more of the variance than the model does."""


def with_new_periods(axes: Decomposition, model: Decomposition) -> Decomposition:
    """Give ``axes`` the normals of any month or day that only ``model`` has seen, if there is one.

    No earlier score is from such a period, so none changes, and the id stays.
    """
    steps = list(axes.preparation.steps)
    for i, (step, moving) in enumerate(zip(steps, model.preparation.steps, strict=True)):
        if isinstance(step, Seasonal):
            old, new = step.state["normals"], moving.state["normals"]
            if old.shape == new.shape and (np.isnan(old[:, 0]) & ~np.isnan(new[:, 0])).any():
                steps[i] = replace(
                    step, state={**step.state, "normals": np.where(np.isnan(old), new, old)}
                )
                preparation = replace(axes.preparation, steps=tuple(steps))
                return with_id(replace(axes, preparation=preparation), axes.id)
    return axes


def axes_loss(axes: Decomposition, model: Decomposition) -> float:
    """Return the share of the variance that ``model`` explains, less that which ``axes`` do.

    Both are judged on the model's rows, in its scaling. So components that turn or swap among
    themselves lose nothing, and a mean that has moved off the axes does.
    """
    model = model.unrotated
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
    return max(float((explained - kept + missed) / (explained + model.remainder or 1)), 0.0)
