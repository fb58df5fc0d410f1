"""Saves an imputer, and restores it."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from bigsvd.blocks.labels import Quantity
from bigsvd.blocks.source import Array
from bigsvd.execution.context import budget_for
from bigsvd.imputation.filling import Filler
from bigsvd.imputation.gaussian import Normal
from bigsvd.imputation.imputer import HiddenCells, Imputer
from bigsvd.imputation.lowrank import LowRank
from bigsvd.imputation.method import arrays_of
from bigsvd.imputation.profile import Units
from bigsvd.io import bundle
from bigsvd.models.diagnostics import GapDiagnostics
from bigsvd.models.stored import COLUMN, VERSION


def save(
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


def restore(stored: bundle.Bundle) -> Imputer:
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
        budget_for().options,
        Quantity.from_json(attrs.get("quantity")),
    )
