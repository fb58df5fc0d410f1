"""The step ``clip``, which limits standardised values."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigsvd.blocks.arithmetic import by_column, mapped
from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array, Block
from bigsvd.execution.budget import Budget
from bigsvd.prepare.step import Step
from bigsvd.statistics.columns import scan_columns
from bigsvd.statistics.moments import TINY, Moments
from bigsvd.statistics.standardize import Standardizer


class Clip(Step):
    """Limits each cell to ``state["low"]`` and ``state["high"]``, which standardise to ±setting.

    Cells stay in their own units, and the decomposition divides them by ``state["scale"]``, which
    was measured before clipping. Where the zeros of sparse data would be clipped, the column is
    moved by ``state["shift"]``, so that they stay zeros. Centring takes that out again.

    Updates keep the limits and the scale. They follow the ``mean`` and ``variance`` of all rows,
    and so the relative ``change`` that a new fit would make to each column. All have shape (n,).
    """

    order = 70
    scales = True

    @property
    def keeps_sparse(self) -> bool:  # type: ignore[override]
        state = self.state
        return not state or np.array_equal(np.clip(0, state["low"], state["high"]), state["shift"])

    @property
    def divisors(self) -> Array | None:
        return self.state.get("scale")

    def held_bytes(self, shape: tuple[int, int]) -> int:
        return 64 * shape[1]

    def copies(self) -> float:
        return 1

    def learn(self, data: Labelled, budget: Budget) -> dict[str, Any]:
        moments = scan_columns(data.source, budget, "limits")
        standard = Standardizer.fit(moments, self.centered, self.options.scale)
        low, high = (standard.mean + sign * self.setting * standard.scale for sign in (-1, 1))
        shift = np.clip(0, low, high) * data.source.layout.sparse
        limits = {"low": low, "high": high, "shift": shift, "scale": np.array(standard.scale)}
        return limits | _summary(moments) | {"change": np.zeros(len(low))}

    def forward(self, block: Block, rows: slice, columns: slice) -> Block:
        low, high, shift = (self.state[key][columns] for key in ("low", "high", "shift"))

        def clipped(values: Array) -> Array:
            result = np.maximum(values, by_column(block, low))
            np.minimum(result, by_column(block, high), out=result)
            if shift.any():
                result -= by_column(block, shift)
            return result

        return mapped(block, clipped)

    def backward(self, block: Array, rows: slice, columns: slice) -> Array:
        return np.asarray(block + self.state["shift"][columns])

    def observe(self, data: Labelled, weight: float, budget: Budget) -> Step:
        state, new = self.state, scan_columns(data.source, budget, "limits")
        old = Moments.of(1, state["mean"], state["variance"] * weight, fade=weight)
        seen = replace(old, empty=new.empty).merge_columns(new)[0]
        fresh = Standardizer.fit(seen, self.centered, self.options.scale)
        # By Chebyshev's inequality, a move of the limits changes a column by this share at most.
        reach = self.setting * state["scale"]
        moved = np.abs(fresh.mean - state["low"] - reach) / reach
        change = np.abs(state["scale"] / fresh.scale - 1) + moved
        return replace(self, state={**state, **_summary(seen), "change": change})

    def staleness(self, axes: Array, values: Array) -> Array:
        """Return each value times the root mean square ``change`` of its component's columns."""
        shares = (axes * self.state["scale"]) ** 2
        squares = shares @ self.state["change"] ** 2 / shares.sum(axis=1).clip(TINY)
        return np.asarray(values * np.sqrt(squares))

    def identity(self) -> tuple[object, ...]:
        return self.name, *(self.state[key] for key in ("low", "high", "shift"))


def _summary(moments: Moments) -> dict[str, Array]:
    return {"mean": moments.mean, "variance": moments.squares / max(moments.weight, TINY)}
