"""The parameters of ``impute``."""

from dataclasses import dataclass
from math import inf
from typing import Annotated, Literal

from annotated_types import Ge, Gt

from bigsvd.errors import ParameterError
from bigsvd.options.fitting import Count

Range = tuple[float | None, float | None]


@dataclass(frozen=True)
class ImputeOptions:
    method: Annotated[
        Literal["auto", "factor", "gaussian", "svd"],
        "The model; auto takes the one that does best on hidden cells.",
    ] = "auto"
    rank: Annotated[Count | None, "Of the factor or svd model. Default: chosen likewise."] = None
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

    def __post_init__(self) -> None:
        for name in ("center", "scale", "shrink"):
            if not getattr(self, name) and self.method != "svd":
                raise ParameterError(f"{name}=False applies only with method='svd'", name)
        if self.rank and self.method == "gaussian":
            raise ParameterError("method='gaussian' has no rank; use 'factor' or 'svd'", "rank")
        given = self.bounds or []
        ranges = [given] if isinstance(given, tuple) else given
        for low, high in ranges.values() if isinstance(ranges, dict) else ranges:
            if not (-inf if low is None else low) <= (inf if high is None else high):
                raise ParameterError(f"bounds ({low}, {high}) allow no value", "bounds")
