"""Saves a decomposition as a zarr group, and restores it. The names here must never change."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from os import PathLike
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Quantity
from bigsvd.decompose.state import FitState, Model
from bigsvd.errors import InputError, ParameterError
from bigsvd.execution.context import inherited_options
from bigsvd.io.zarrs import bundle
from bigsvd.models.diagnostics import Diagnostics
from bigsvd.models.stored import COLUMN, VERSION
from bigsvd.options.fitting import FitOptions
from bigsvd.prepare.preparation import Preparation
from bigsvd.statistics.moments import Moments

COMPONENT = ("component",)


def save(
    model: FitState, path: str | PathLike[str], storage_options: Mapping[str, Any] | None
) -> None:
    moments, options = model.moments, asdict(model.options)
    if not options["steps"]:  # Releases without that option can then open the model.
        del options["steps"]
    arrays: dict[str, Any] = {
        "singular_values": (COMPONENT, model.singular_values),
        "explained_variance": (COMPONENT, model.explained_variance),
        "explained_variance_ratio": (COMPONENT, model.explained_variance_ratio),
        "components": (COMPONENT + COLUMN, model.components),
        "mean": (COLUMN, model.mean),
        "scale": (COLUMN, model.scale),
        "weights": (COLUMN, model.weights),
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
        "norm": 1.0,
        "options": options,
        "diagnostics": asdict(model.diagnostics),
        "quantity": model.quantity and model.quantity.to_json(),
    }
    for step in model.preparation.steps:
        step_attrs, step_arrays = step.stored()
        attrs |= step_attrs
        arrays |= step_arrays
    axes = {"column": model.columns, "component": model.component_axis}
    if model.preparation.columns:
        axes["input_column"] = model.preparation.columns
    present = {name: entry for name, entry in arrays.items() if entry[1] is not None}
    bundle.save(path, "decomposition", attrs, present, axes, storage_options)


def restore(kind: type[Model], stored: bundle.Bundle) -> Model:
    arrays, attrs = stored.arrays, stored.attrs
    try:
        options = FitOptions(**attrs["options"])
    except ParameterError as error:
        message = f"the model uses a step from a package that is not installed: {error}"
        raise InputError(message) from None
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
    unfitted = Preparation.of(options)
    steps = tuple(replace(step, state=step.restore(attrs, arrays)) for step in unfitted.steps)
    return kind(
        arrays["singular_values"],
        arrays["components"],
        attrs["remainder"],
        moments,
        arrays.get("weights"),
        Preparation(steps, unfitted.scale, stored.axes.get("input_column")),
        stored.axes["column"],
        options,
        Diagnostics(**attrs["diagnostics"]),
        inherited_options(),
        Quantity.from_json(attrs.get("quantity")),
    )
