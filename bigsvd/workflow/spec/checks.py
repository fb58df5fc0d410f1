"""Parses a pipeline's ``checks`` and a stage's limits, and holds a result's measures to those."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from bigsvd.errors import CheckError, ParameterError, nearest
from bigsvd.workflow.spec.settings import Limit, refuse_unknown

Limits: TypeAlias = dict[str, tuple[float, float]]

DRIFT = ("mean_shift", "variance_ratio", "residual_ratio", "t2_ratio", "angle", "rotation")
FAULTS = ("dead", "stuck", "rescaled", "shifted", "swapped", "erratic", "spiking", "short")
"""Their places here are stored, so new kinds go at the end."""
_MEASURES = {
    "Matrix": ("rows", "columns", "gaps"),
    "Imputation": ("rows", "columns", "gaps", "error"),
    "Decomposition": ("rows", "columns", "rank", "variance", "error"),
    "Compressed": ("rows", "columns", "rank", "variance", "error"),
}
_MORE_IS_BETTER = ("rows", "columns", "variance", "ndcg")
_SHARES = ("gaps", "variance", "ndcg", "axes_loss")


class FailedCheck(CheckError):
    """A measure is beyond its limit. The run's record keeps the three attributes."""

    def __init__(self, stage: str, measure: str, value: float, limit: float, where: str) -> None:
        side = "below" if value < limit else "above"
        super().__init__(f"{stage}: {measure} is {value:.6g}{where}, {side} the limit of {limit:g}")
        self.measure, self.value, self.limit = measure, value, limit


@dataclass(frozen=True)
class Levels:
    """The kinds of fault that always stop a run or never do, and the kinds and sensors to skip."""

    stop: frozenset[str] = frozenset()
    warn: frozenset[str] = frozenset()
    skip: frozenset[str] = frozenset()

    def stops(self, kind: str, grave: bool) -> bool:
        return kind in self.stop or (grave and kind not in self.warn)


def parse_levels(checks: bool | str | Mapping[Any, list[str]]) -> Levels | None:
    """Return the levels in a pipeline's ``checks``, or None if it has no checks."""
    if not isinstance(checks, Mapping):
        return Levels(warn=frozenset(FAULTS if checks == "warn" else ())) if checks else None
    levels = Levels(**{level: frozenset(names) for level, names in checks.items()})
    for kind in sorted((levels.stop | levels.warn) - set(FAULTS)):
        raise ParameterError(f"there is no fault {kind!r}; {nearest(kind, FAULTS)}", "checks")
    for kind in sorted(levels.stop & levels.warn):
        raise ParameterError(f"{kind} should be under stop or under warn, not both", "checks")
    return levels


def measures_of(kind: str | None, update: bool) -> list[str]:
    """Return what ``expect`` may limit on a stage that gives ``kind``, or an unknown kind."""
    names = _MEASURES.get(kind, ()) if kind else sorted(set().union(*_MEASURES.values()))
    return [*names, *DRIFT, "axes_loss"] if update and kind == "Decomposition" else list(names)


def parse_limits(expect: Mapping[str, Limit], measures: list[str], key: str) -> Limits:
    """Return each limit as (least, most). A bare number limits the bad direction."""
    refuse_unknown(expect, measures, f"this stage's {key}")
    limits: Limits = {}
    for name, limit in expect.items():
        if isinstance(limit, dict):
            limit = limit.get("min"), limit.get("max")
        elif not isinstance(limit, tuple):
            limit = (limit, None) if name in _MORE_IS_BETTER else (None, limit)
        ends = [end for end in limit if end is not None]
        if not ends or ends != sorted(ends) or any(map(math.isnan, ends)):
            raise ParameterError("give a min, a max, or a min that is at most the max", name)
        if name in _SHARES and max(ends) > 1:
            raise ParameterError(f"{name} is a share from 0 to 1, not {max(ends):g}", name)
        least, most = limit
        limits[name] = -math.inf if least is None else least, math.inf if most is None else most
    return limits


def failures(
    stage: str, limits: Limits, measures: Mapping[str, float | None], column: str | None
) -> list[FailedCheck]:
    """Return the broken limits. A measure with no value, as drift on a first night, breaks none."""
    failed = []
    for name, (least, most) in limits.items():
        where = f" at column {column}" if name == "mean_shift" else ""
        if (value := measures.get(name)) is not None and (value < least or value > most):
            failed.append(FailedCheck(stage, name, value, least if value < least else most, where))
    return failed
