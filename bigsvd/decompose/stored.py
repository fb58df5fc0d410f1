"""Saves a decomposition, and restores it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Quantity
from bigsvd.decompose.model import Decomposition
from bigsvd.execution.context import budget_for
from bigsvd.io import bundle
from bigsvd.models.diagnostics import Diagnostics
from bigsvd.models.stored import COLUMN, VERSION
from bigsvd.options.fitting import FitOptions
from bigsvd.prepare.normals import Normals
from bigsvd.prepare.preparation import Preparation
from bigsvd.statistics.moments import Moments

COMPONENT = ("component",)


def save(
    model: Decomposition, path: str | PathLike[str], storage_options: Mapping[str, Any] | None
) -> None:
    moments, preparation = model.moments, model.preparation
    normals = preparation.normals
    arrays = {
        "singular_values": (COMPONENT, model.singular_values),
        "explained_variance": (COMPONENT, model.explained_variance),
        "explained_variance_ratio": (COMPONENT, model.explained_variance_ratio),
        "components": (COMPONENT + COLUMN, model.components),
        "mean": (COLUMN, model.mean),
        "scale": (COLUMN, model.scale),
        "weights": (COLUMN, model.weights),
        "normals": (("period", *COLUMN), normals.means if normals else None),
        "state_shares": (("period",), normals.shares if normals else None),
        "state_shift": (COLUMN, moments.shift),
        "state_rest": (COLUMN, moments.rest),
        "state_squares": (COLUMN, moments.squares),
        "state_rounding": (COLUMN, moments.rounding + np.zeros(model.columns.size)),
        "state_scatter": (("state_row", *COLUMN), moments.scatter),
        "state_root": (("state_row", *COLUMN), moments.root),
    }
    attrs = {
        "model_version": VERSION,
        "id": model.id,
        "centered": model.centered,
        "n_rows": moments.rows,
        "empty_rows": moments.empty_rows,
        "fade": moments.fade,
        "lost": moments.lost,
        "remainder": model.remainder,
        "norm": preparation.norm,
        "options": asdict(model.options),
        "diagnostics": asdict(model.diagnostics),
        "quantity": model.quantity and model.quantity.to_json(),
    }
    present = {
        name: (dims, values) for name, (dims, values) in arrays.items() if values is not None
    }
    axes = {"column": model.columns, "component": model.component_axis}
    bundle.save(path, "decomposition", attrs, present, axes, storage_options)


def restore(stored: bundle.Bundle) -> Decomposition:
    arrays, attrs = stored.arrays, stored.attrs
    options = FitOptions(**attrs["options"])
    moments = Moments(
        attrs["n_rows"],
        arrays["state_shift"],
        arrays["state_rest"],
        arrays["state_squares"],
        np.isnan(arrays["mean"]),
        empty_rows=attrs["empty_rows"],
        fade=attrs["fade"],
        centered=attrs["centered"],
        scatter=arrays.get("state_scatter"),
        root=arrays.get("state_root"),
        rounding=arrays["state_rounding"],
        lost=attrs["lost"],
    )
    normals = None
    if options.anomaly:
        normals = Normals(options.anomaly, arrays["normals"], arrays.get("state_shares"))
    return Decomposition(
        arrays["singular_values"],
        arrays["components"],
        attrs["remainder"],
        moments,
        arrays.get("weights"),
        Preparation(options.normalize, attrs["norm"], options.log1p, normals),
        stored.axes["column"],
        options,
        Diagnostics(**attrs["diagnostics"]),
        budget_for().options,
        Quantity.from_json(attrs.get("quantity")),
    )
