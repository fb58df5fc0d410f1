"""Models as zarr groups: arrays that plain xarray opens, and the rest as attributes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any

import numpy as np

from bigsvd.algorithms.census import Census
from bigsvd.algorithms.gaps.filling import Filler
from bigsvd.algorithms.gaps.gaussian import Normal
from bigsvd.algorithms.gaps.lowrank import LowRank
from bigsvd.algorithms.gaps.method import arrays_of
from bigsvd.algorithms.gaps.profile import Units
from bigsvd.algorithms.moments import Moments
from bigsvd.blocks.labels import Quantity
from bigsvd.blocks.source import Array
from bigsvd.errors import InputError
from bigsvd.execution.context import current_options
from bigsvd.io import bundle
from bigsvd.models.decomposition import Decomposition
from bigsvd.models.diagnostics import Diagnostics, GapDiagnostics
from bigsvd.models.identity import with_id
from bigsvd.models.imputer import HiddenCells, Imputer
from bigsvd.models.normals import Normals
from bigsvd.models.preparation import Preparation
from bigsvd.options.fitting import FitOptions

VERSION = 1
COLUMN, COMPONENT = ("column",), ("component",)


def save(
    model: Decomposition, path: str | PathLike[str], storage_options: Mapping[str, Any] | None
) -> None:
    moments, census, preparation = model.moments, model.moments.census, model.preparation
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
        "state_shift": (COLUMN, census.shift),
        "state_rest": (COLUMN, census.rest),
        "state_squares": (COLUMN, moments.squares),
        "state_rounding": (COLUMN, moments.rounding + np.zeros(model.columns.size)),
        "state_scatter": (("state_row", *COLUMN), moments.scatter),
        "state_root": (("state_row", *COLUMN), moments.root),
    }
    attrs = {
        "model_version": VERSION,
        "id": model.id,
        "centered": model.centered,
        "n_rows": census.rows,
        "empty_rows": census.empty_rows,
        "fade": census.fade,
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


def save_imputer(
    imputer: Imputer, path: str | PathLike[str], storage_options: Mapping[str, Any] | None
) -> None:
    filler, units, trial = imputer.filler, imputer.filler.units, imputer.trial
    of_live = {
        "live": units.live,
        "origin": units.mean,
        "unit": units.unit,
        "low": filler.low,
        "high": filler.high,
        "spread": filler.deviation,
    }
    arrays: dict[str, tuple[tuple[str, ...], Array]] = {
        "mean": (COLUMN, imputer.mean),
        "deviation": (COLUMN, imputer.deviation),
        **{name: (("live_column",), values) for name, values in of_live.items()},
        **{f"trial_{name}": (("hidden_cell",), values) for name, values in vars(trial).items()},
    }
    for name, values in arrays_of(filler.model).items():
        arrays[f"model_{name}"] = (("live_column", f"{name}_entry")[: values.ndim], values)
    attrs = {
        "model_version": VERSION,
        "id": imputer.id,
        "stretch": filler.stretch,
        "least": filler.least,
        "diagnostics": imputer.summary()["diagnostics"],
        "quantity": imputer.quantity and imputer.quantity.to_json(),
    }
    bundle.save(path, "imputer", attrs, arrays, {"column": imputer.columns}, storage_options)


def load(path: str | PathLike[str], storage_options: Mapping[str, Any] | None = None) -> Any:
    """Open a saved decomposition or imputer."""
    stored = bundle.load(path, storage_options)
    if stored.kind not in _LOADERS:
        raise InputError(f"{path} holds a {stored.kind} matrix, not a model; open it with read")
    if (version := stored.attrs["model_version"]) > VERSION:
        raise InputError(f"{path} is a model of version {version}; upgrade bigsvd to open it")
    return with_id(_LOADERS[stored.kind](stored), stored.attrs["id"])


def _decomposition(stored: bundle.Bundle) -> Decomposition:
    arrays, attrs = stored.arrays, stored.attrs
    options = FitOptions(**attrs["options"])
    census = Census(
        attrs["n_rows"],
        arrays["state_shift"],
        arrays["state_rest"],
        np.isnan(arrays["mean"]),
        empty_rows=attrs["empty_rows"],
        fade=attrs["fade"],
    )
    moments = Moments(
        census,
        arrays["state_squares"],
        arrays.get("state_scatter"),
        arrays.get("state_root"),
        attrs["centered"],
        arrays["state_rounding"],
        attrs["lost"],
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
        current_options(),
        Quantity.from_json(attrs.get("quantity")),
    )


def _imputer(stored: bundle.Bundle) -> Imputer:
    arrays, attrs = stored.arrays, stored.attrs

    def prefixed(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    figures: dict[str, Any] = {
        k: np.nan if v is None else v for k, v in attrs["diagnostics"].items()
    }
    kind = Normal if figures["method"] == "gaussian" else LowRank
    filler = Filler(
        kind.restore(prefixed("model_")),
        Units(arrays["live"], arrays["origin"], arrays["unit"]),
        arrays["low"],
        arrays["high"],
        arrays["spread"],
        attrs["stretch"],
        attrs["least"],
    )
    return Imputer(
        filler,
        stored.axes["column"],
        arrays["mean"],
        arrays["deviation"],
        HiddenCells(**prefixed("trial_")),
        GapDiagnostics(**figures),
        current_options(),
        Quantity.from_json(attrs.get("quantity")),
    )


_LOADERS = {"decomposition": _decomposition, "imputer": _imputer}
