"""The parameters of ``impute``, and the table of the models that ``method`` can name."""

from dataclasses import dataclass
from functools import cache
from math import ceil, inf
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt

from bigsvd.errors import ParameterError
from bigsvd.options.fitting import Count
from bigsvd.registry import Registry

ORDERED_METHOD = "temporal"
"""The ``method`` that asks for an ordered model of any kind, and that a result then reports."""
IMPUTERS: Registry[Any] = Registry(
    "bigsvd.imputers",
    "method",
    {
        # Until it has chosen, auto plans for the one model that takes any input.
        "auto": "bigsvd.imputation.rows.factor:Factor",
        "factor": "bigsvd.imputation.rows.factor:Factor",
        "gaussian": "bigsvd.imputation.rows.gaussian:Gaussian",
        "mean": "bigsvd.imputation.rows.mean:Mean",
        "mixture": "bigsvd.imputation.rows.mixture:Mixture",
        "svd": "bigsvd.imputation.rows.iterative_svd:IterativeSVD",
        # It sits on top of a model of single rows, which is chosen as auto chooses it.
        ORDERED_METHOD: "bigsvd.imputation.rows.factor:Factor",
    },
)
MODEL_NAMES = [name for name in IMPUTERS.built_in if name not in ("auto", ORDERED_METHOD)]
model_class = cache(IMPUTERS.__getitem__)
Range = tuple[float | None, float | None]
LandMask = Annotated[
    Any,
    "Which cells are land, and so never filled: another variable of the input, a file, or an "
    "array. All other cells are filled, even if they were never observed.",
]


@dataclass(frozen=True)
class ImputeOptions:
    method: Annotated[
        Literal[*IMPUTERS.built_in] | str,  # type: ignore[valid-type]
        "The model; auto takes the one that does best on hidden cells. Packages can add more.",
    ] = "auto"
    rank: Annotated[Count | None, "Factors, or components. Default: chosen likewise."] = None
    bounds: Annotated[
        Range | dict[str | int, Range] | list[Range] | None,
        "The least and the most that a fill may be, such as 0,None. Or such pairs by name, as in "
        '{"rain": [0, 50]}, or a list with one for each column.',
    ] = None
    min_observed: Annotated[
        float,
        Gt(0),
        "Leave out rows and columns with fewer observed cells than this; under 1, a share.",
    ] = 1
    tol: Annotated[
        Annotated[float, Gt(0)] | None,
        "Stop when the fills change by less than this, in column deviations. "
        "Default: 1e-4 for svd, and otherwise a small share of their standard error.",
    ] = None
    max_iter: Annotated[Count | None, "Stop after this many iterations, even short of tol."] = None
    center: Annotated[bool, "For svd: subtract each column's mean."] = True
    scale: Annotated[bool, "For svd: divide each column by its deviation."] = True
    shrink: Annotated[bool, "For svd: shrink the singular values by the noise."] = True
    seed: Annotated[int, Ge(0), "Seed for sampling and for hiding cells."] = 0
    ordered: Annotated[
        bool | None,
        "Whether neighbouring rows are neighbours in time. Default: found out on hidden cells.",
    ] = None
    period: Annotated[
        Count | None,
        "The steps of time in a cycle, such as 24 for hourly rows; 1 for none. Default: found out.",
    ] = None
    series: Annotated[
        str | list[str] | None,
        "The label, or labels, that tell several series in one table apart. "
        "Default: found from the labels.",
    ] = None
    anomaly: Annotated[
        Literal["month", "dayofyear"] | None,
        "Model each column's departure from its mean for the row's month, or day of the year. "
        "The fills are in the data's units.",
    ] = None

    @property
    def kind(self) -> Any:
        """The subclass of ``GapModel`` that ``method`` names."""
        return model_class(self.method)

    @property
    def forces_order(self) -> bool:
        """Whether ``method`` names the ordered model, which is then kept even if it loses."""
        return self.method == ORDERED_METHOD

    @property
    def chooses_model(self) -> bool:
        """Whether the model of single rows and its rank are both left to be chosen."""
        return (self.method == "auto" or self.forces_order) and not self.rank

    @property
    def asks_for_order(self) -> bool:
        """Whether any option says that the rows are a series."""
        return bool(self.ordered or self.forces_order or self.period or self.series)

    @property
    def tries_order(self) -> bool:
        """Whether to try a model that uses neighbouring rows. Naming another model rules it out."""
        by_default = self.ordered is None and self.method == "auto" and not self.rank
        return by_default or self.asks_for_order

    def fewest_observed(self, size: int) -> int:
        """Return ``min_observed`` as a number of cells, for a row or column of this ``size``."""
        least = self.min_observed
        return max(ceil(least * size if least < 1 else least), 1)

    def __post_init__(self) -> None:
        if self.ordered is False and self.forces_order:
            raise ParameterError("method='temporal' needs order; drop ordered=False", "ordered")
        for name in ("period", "series"):
            if self.ordered is False and getattr(self, name):
                raise ParameterError(f"{name} has no meaning with ordered=False", name)
        for flag in ("center", "scale", "shrink"):
            if not getattr(self, flag) and flag not in self.kind.flags:
                names = " or ".join(repr(x) for x in MODEL_NAMES if flag in model_class(x).flags)
                raise ParameterError(f"{flag}=False applies only with method={names}", flag)
        # This also refuses an unknown name. The default needs no look-up, and so no import.
        if self.method != "auto" and not self.kind.ranks and self.rank:
            names = " or ".join(repr(x) for x in MODEL_NAMES if model_class(x).ranks)
            raise ParameterError(f"method={self.method!r} has no rank; use {names}", "rank")
        given = self.bounds or []
        ranges = [given] if isinstance(given, tuple) else given
        for low, high in ranges.values() if isinstance(ranges, dict) else ranges:
            if not (-inf if low is None else low) <= (inf if high is None else high):
                raise ParameterError(f"bounds ({low}, {high}) allow no value", "bounds")
