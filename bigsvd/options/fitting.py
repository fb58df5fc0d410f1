"""The parameters of ``svd`` and ``pca``."""

from dataclasses import asdict, dataclass
from pkgutil import resolve_name
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le, Lt

from bigsvd.errors import ParameterError
from bigsvd.options.reading import Choice
from bigsvd.registry import Registry

Count = Annotated[int, Ge(1)]
Scale = bool | Literal["binomial"]
Method = Literal["auto", "gram", "krylov", "tsqr", "compressed", "dask_tsqr", "dask_compressed"]
BUILT_IN_STEPS = {
    "row_filter": "bigsvd.prepare.row_filter:RowFilter",
    "gaps": "bigsvd.prepare.gaps:MeanFill",
    "normalize": "bigsvd.prepare.normalize:Normalize",
    "log1p": "bigsvd.prepare.log1p:Log1p",
    "features": "bigsvd.prepare.features:Features",
    "clip": "bigsvd.prepare.clip:Clip",
    "anomaly": "bigsvd.prepare.anomaly:Anomaly",
    "base": "bigsvd.prepare.anomaly:BasePeriod",
    "detrend": "bigsvd.prepare.detrend:Detrend",
}
"""The class of each preparation step, by the name of the option that asks for it."""
STEPS: Registry[Any] = Registry("bigsvd.steps", "steps", BUILT_IN_STEPS)
IMPUTING_STEP = "bigsvd.imputation.step:Impute"
"""The class that carries out ``gaps="impute"``, in place of the table's."""
MAP_PARAMETERS = ("weights", "area", "land_mask")
"""These take a fixed map, which may be a labelled array or lie in a file."""
VERSION_1_OPTIONS = (
    *("rank", "variance", "error", "scale", "whiten", "tol", "method", "max_passes", "weights"),
    *("normalize", "normalize_to", "log1p", "anomaly", "seed"),
)
"""The options that a stored model of version 1 has."""


@dataclass(frozen=True)
class FitOptions:
    rank: Annotated[
        Count | Literal["auto"] | None,
        "Components to keep; auto keeps those that stand above the noise.",
    ] = None
    variance: Annotated[
        Annotated[float, Gt(0), Le(1)] | None,
        "Keep the fewest components that explain this share of the variance.",
    ] = None
    error: Annotated[
        Annotated[float, Ge(0), Lt(1)] | None,
        "Keep the fewest components that rebuild the matrix to this relative error.",
    ] = None
    scale: Annotated[
        Scale,
        "Divide each column by its standard deviation; or binomial: by sqrt(2p(1-p)), where p is "
        "half its mean, as for genotypes.",
    ] = False
    whiten: Annotated[bool, "Give each column of scores a deviation of 1."] = False
    tol: Annotated[float, Gt(0), Lt(1), "Largest relative error of a singular value."] = 1e-4
    method: Annotated[Method, "The algorithm; auto takes the cheapest that meets tol."] = "auto"
    max_passes: Annotated[Count | None, "Stop after this many passes, even short of tol."] = None
    weights: Annotated[
        Literal["coslat"] | list[float] | dict[str | int, float] | str | None,
        "A factor for each column: in order, by name, or as a map, like area. Or coslat: the root "
        "of latitude's cosine.",
    ] = None
    normalize: Annotated[
        Literal["total", "l2"] | None, "First scale each row to the same total, or length."
    ] = None
    normalize_to: Annotated[
        Annotated[float, Gt(0)] | None,
        "That total or length. Default: the median row total, or a length of 1.",
    ] = None
    log1p: Annotated[bool, "Then take log(1 + x) of each cell."] = False
    anomaly: Annotated[
        Literal["month", "dayofyear"] | None,
        "Then subtract each column's mean for the row's month, or day of the year.",
    ] = None
    steps: Annotated[
        list[str] | dict[str, Any] | None,
        "Preparation steps from other packages: their names, or a setting for each name.",
    ] = None
    seed: Annotated[int, Ge(0), "Seed of the random start."] = 0
    gaps: Annotated[
        Literal["mean", "impute"] | None,
        "Fill any gaps before all else: with their column's mean, or as impute does.",
    ] = None
    features: Annotated[
        Count | Choice | None,
        "After normalize and log1p, keep this many variable columns, or those of a flag or a list.",
    ] = None
    clip: Annotated[
        Annotated[float, Gt(0)] | None, "Limit the centred and scaled values to ± this."
    ] = None
    min_total: Annotated[float | None, "Leave out rows that add up to less."] = None
    max_total: Annotated[float | None, "Leave out rows that add up to more."] = None
    min_entries: Annotated[Count | None, "Leave out rows with fewer cells that are not 0."] = None
    max_entries: Annotated[Count | None, "Leave out rows with more cells that are not 0."] = None
    base: Annotated[
        str | int | None, "The years or dates that give anomaly's means, such as 1991..2020."
    ] = None
    detrend: Annotated[bool, "After anomaly, subtract each column's linear trend in time."] = False
    rotate: Annotated[
        Literal["varimax"] | None, "Rotate the kept components, so that each covers few columns."
    ] = None
    area: Annotated[
        Any,
        "Each cell's area, whose root is its weight: another variable of the input, a file, "
        "FILE:VARIABLE, or a labelled array.",
    ] = None

    def __post_init__(self) -> None:
        if isinstance(self.features, str) and self.features.isdecimal():  # as a flag gives it
            object.__setattr__(self, "features", int(self.features))
        if self.features in (0, "", []):
            raise ParameterError(f"features={self.features!r} keeps no column", "features")
        given = [name for name in ("rank", "variance", "error") if getattr(self, name) is not None]
        if len(given) > 1:
            raise ParameterError(f"give only one of {' and '.join(given)}", given[1])
        if self.normalize_to is not None and self.normalize is None:
            raise ParameterError("normalize_to needs normalize='total' or 'l2'", "normalize_to")
        if self.base is not None and self.anomaly is None:
            raise ParameterError("base needs anomaly='month' or 'dayofyear'", "base")
        for name in self.steps or ():
            if name in BUILT_IN_STEPS:
                raise ParameterError(f"{name} is an option of its own, and not for steps", "steps")
            STEPS[name]  # This raises if no installed package has it.

    @property
    def keeps_all(self) -> bool:
        """Whether nothing limits the number of components."""
        return (self.rank, self.variance, self.error) == (None, None, None)

    @property
    def row_filter(self) -> dict[str, float]:
        """The limits that are set on a row's total and its count of entries, by name."""
        names = ("min_total", "max_total", "min_entries", "max_entries")
        return {name: limit for name in names if (limit := getattr(self, name)) is not None}

    def stored(self) -> tuple[dict[str, Any], int]:
        """Return the options as a model stores them, and the lowest version that can hold them."""
        stored = {
            name: value
            for name, value in asdict(self).items()
            if name in VERSION_1_OPTIONS or value != getattr(FitOptions, name)
        }
        old = len(stored) == len(VERSION_1_OPTIONS) and isinstance(self.scale, bool)
        return stored, 1 if old and not self.method.startswith("dask_") else 2

    def step_class(self, name: str) -> Any:
        """Return the subclass of ``Step`` that carries out the step ``name``."""
        imputes = name == "gaps" and self.gaps == "impute"
        return resolve_name(IMPUTING_STEP) if imputes else STEPS[name]

    def step_settings(self) -> dict[str, Any]:
        """Return the setting of each preparation step that is asked for, by the step's name."""
        asked = {name: getattr(self, name) for name in BUILT_IN_STEPS if getattr(self, name)}
        if self.base or self.detrend:  # Either carries it out.
            asked.pop("anomaly", None)
        others = (
            self.steps if isinstance(self.steps, dict) else dict.fromkeys(self.steps or (), True)
        )
        return asked | others
