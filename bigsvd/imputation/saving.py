"""The stored form of the parts of an imputer. docs/format.md describes it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bigsvd.imputation.filling import Filler
from bigsvd.imputation.ordered.model import ORDERED_MODELS
from bigsvd.imputation.profiling.units import Units
from bigsvd.imputation.rows.cautious import Cautious
from bigsvd.models.stored import Arrays
from bigsvd.options.imputing import model_class

if TYPE_CHECKING:
    from bigsvd.io.zarrs.bundle import Bundle


def stored_filler(filler: Filler) -> tuple[dict[str, Any], Arrays]:
    """Return the attributes and the arrays that ``restored_filler`` rebuilds ``filler`` from."""
    units = filler.units.arrays()
    arrays: Arrays = {name: (("live_column",), x) for name, x in units.items()}
    for name, x in filler.model.arrays().items():
        first = "live_column" if x.shape[:1] == units["live"].shape else f"{name}_row"
        dims = (first, f"{name}_entry", *(f"{name}_{i}" for i in range(2, x.ndim)))
        arrays[f"model_{name}"] = (dims[: x.ndim], x)
    attrs: dict[str, Any] = {"stretch": filler.calibration, "least": filler.min_observed}
    if filler.ordered:
        attrs["ordered"] = {"name": filler.ordered.name, "stretch": filler.ordered_calibration}
        for name, x in filler.ordered.arrays().items():
            arrays[f"ordered_{name}"] = tuple(f"ordered_{name}_{i}" for i in range(x.ndim)), x
    return attrs, arrays


def restored_filler(stored: Bundle) -> Filler:
    """Rebuild the model and its units from a saved imputer."""
    arrays, attrs = stored.arrays, stored.attrs
    kind = model_class(attrs["diagnostics"].get("row_method") or attrs["diagnostics"]["method"])
    own = {k.removeprefix("model_"): x for k, x in arrays.items() if k.startswith("model_")}
    model, units = Cautious.around(kind.from_arrays(own), own), Units.from_arrays(arrays)
    filler = Filler(model, units, attrs["stretch"], attrs["least"])
    if ordered := attrs.get("ordered"):
        own = {k.removeprefix("ordered_"): x for k, x in arrays.items() if k.startswith("ordered_")}
        on_top = ORDERED_MODELS[ordered["name"]].from_arrays(own)
        filler = replace(filler, ordered=on_top, ordered_calibration=ordered["stretch"])
    return filler
