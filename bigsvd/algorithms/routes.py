"""Prices each way of solving a problem, and picks the cheapest that fits the budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from types import ModuleType
from typing import Any

import numpy as np

from bigsvd.algorithms import compressed, gram, krylov, tsqr, wide
from bigsvd.algorithms.eigen import few
from bigsvd.algorithms.problem import FLOAT64, Estimate, Problem
from bigsvd.blocks.source import Source
from bigsvd.blocks.views import transposed
from bigsvd.errors import BudgetError
from bigsvd.execution.planner import Schedule, plan_sweep
from bigsvd.execution.resources import Resources
from bigsvd.execution.staging import Staged, plan_staging, staging_bytes

METHODS: dict[str, ModuleType] = {
    "gram": gram,
    "tsqr": tsqr,
    "krylov": krylov,
    "compressed": compressed,
}
ONE_PASS = ("gram", "tsqr")
EXACT_STATE = 2048
"""Up to this many columns, ``auto`` keeps to methods whose models update exactly."""
WIDE_RANK = 10
"""The components of a wide matrix to leave room for, until the data says how many."""
READ_SECONDS = 6e-10
STAGE_SECONDS = 6e-10
"""For each byte, on one core."""
TRIVIAL_FLOPS = 5e7
"""Work this small is done in float64 from the start."""


@dataclass(frozen=True)
class Route:
    method: str
    dtype: np.dtype[Any]
    wide: bool
    """Whether the sweeps take blocks of columns."""
    staged: bool
    whole: bool
    """Whether the moments that it finds are whole, so that the model updates exactly."""
    compiled: bool

    @property
    def exactness(self) -> int:
        squares = self.method in ("gram", "krylov")
        return (self.dtype == FLOAT64) + (not squares and self.dtype == FLOAT64)

    def oriented(self, source: Source) -> Source:
        return transposed(source) if self.wide else source

    def posed(self, problem: Problem, swept: Source) -> Problem:
        """The problem as the method sees it, given the oriented source to sweep."""
        problem = replace(problem, dtype=self.dtype, compiled=self.compiled)
        if self.wide:
            problem = replace(problem, all_vectors=self.whole)
            return wide.turned(problem, swept, stay_sparse=self.method not in ONE_PASS)
        return replace(problem, source=swept)

    def root_rows(self, problem: Problem, rank: int) -> int:
        """How many rows of UᵀA a wide route computes."""
        return problem.source.shape[0] if self.whole else rank


@dataclass(frozen=True, eq=False)
class Plan:
    route: Route
    schedule: Schedule
    capacity: int
    rank: int
    """What was allowed for, where the data decides."""
    passes: int
    memory: int
    """The predicted peak."""
    disk: int
    """Bytes of scratch space."""
    seconds: float
    """Good only for comparing plans."""
    driving: float
    """The seconds of arithmetic in the driver, after each pass."""

    @property
    def method(self) -> str:
        return self.route.method


def choose(
    problem: Problem, method: str, resources: Resources, what: str, after: Route | None = None
) -> Plan:
    """The cheapest plan, or the cheapest that is more exact than ``after``."""
    plans, refusals = [], []
    for route in _routes(problem, method, after):
        try:
            plans.append(_priced(problem, route, resources, what))
        except BudgetError as refusal:
            refusals.append(refusal)
    if not plans:
        raise min(refusals, key=lambda refusal: refusal.needed)
    m, n = problem.source.shape
    if problem.updatable and (n <= EXACT_STATE or small_state(m, n)):
        plans = [plan for plan in plans if plan.route.whole] or plans
    return min(plans, key=lambda plan: plan.seconds)


def _routes(problem: Problem, method: str, after: Route | None) -> Iterator[Route]:
    layout = problem.source.layout
    m, n = layout.shape
    for name, dtype in _methods(problem, method, after):
        for is_wide in (False, True) if problem.prior is None else (False,):
            swept = layout.transposed() if is_wide else layout
            if is_wide and m >= n and layout.row_cuts is None:
                continue
            # A copy can only help where the bands to sweep are few.
            coarse = swept.row_cuts is not None and len(swept.row_cuts) <= 33
            wholes = {name in ONE_PASS and not is_wide}
            if name in ONE_PASS and problem.updatable and small_state(m, n):
                wholes.add(True)
            stagings = {False, coarse and not layout.sparse}
            compilings = {False, name == "krylov" and layout.sparse}
            for choices in product(*map(sorted, (stagings, wholes, compilings))):
                yield Route(name, dtype, is_wide, *choices)


def small_state(m: int, n: int) -> bool:
    """Whether a wide matrix is small enough for its model to hold all of its variation."""
    return m <= n and (n <= EXACT_STATE or (m <= 256 and m * n <= EXACT_STATE**2))


def _methods(problem: Problem, method: str, after: Route | None) -> list[tuple[str, np.dtype[Any]]]:
    dtype = problem.source.layout.dtype
    m, n = problem.source.shape
    # float32 cannot reach the small end of most spectra, and gains little on few columns.
    whole = not problem.target.from_data and problem.target.expected(min(m, n), 0) == min(m, n)
    cheap = min(m, n) <= 32 or m * n * min(m, n) < TRIVIAL_FLOPS
    if after or problem.prior or whole or cheap or problem.tol < 1e-6:
        dtype = FLOAT64
    if problem.prior is not None:
        names = ["tsqr"] if after or method == "tsqr" else ["gram"]
    elif after is None:
        names = ["gram", "krylov", "tsqr"] if method == "auto" else [method]
    elif after.exactness == 0:
        names = ["gram", "krylov"] if method == "auto" else [after.method]
    else:
        stable = {"gram": ["tsqr"], "krylov": ["compressed"]}
        names = stable.get(method, ["tsqr", "compressed"])
    # Where solving outweighs multiplying, float32 saves little and risks solving twice.
    solving = max(m, n) < 6 * min(m, n) and not few(problem.target.rank, min(m, n))
    return [(x, FLOAT64 if x == "tsqr" or (x == "gram" and solving) else dtype) for x in names]


def _priced(problem: Problem, route: Route, resources: Resources, what: str) -> Plan:
    swept = route.oriented(problem.source)
    size = swept.nbytes(swept.all_rows, swept.all_columns)
    reading = 0 if swept.layout.resident else size * READ_SECONDS
    memory, disk, seconds = 0, 0, 0.0
    if route.staged:
        staging = plan_staging(swept, resources, what)
        memory, disk = staging.memory, staging_bytes(swept)
        seconds = (reading + disk * STAGE_SECONDS) / staging.threads
        swept, reading = Staged(swept.layout), size * READ_SECONDS / 2
    posed = route.posed(problem, swept)
    estimate: Estimate = METHODS[route.method].estimate(posed, max(resources.memory, 0))
    cost, arithmetic = estimate.cost, estimate.seconds
    rank = problem.target.expected(min(swept.shape), min(estimate.capacity or WIDE_RANK, WIDE_RANK))
    if route.wide:
        rows = route.root_rows(problem, rank)
        cost = wide.with_components(cost, problem.source.shape, rows, route.dtype.itemsize)
        arithmetic += size * (cost.passes * 2e-10 + rows * 5e-12)
    schedule = plan_sweep(posed.source, cost, resources, what)
    rereads = (cost.passes - 1) * (1 - min(schedule.keep / max(size, 1), 1))
    lanes = schedule.threads * max(resources.processes, 1)
    seconds += reading * (1 + rereads) / lanes + estimate.serial_seconds
    seconds += arithmetic / (resources.threads * max(resources.processes, 1))
    # Each strip ends in a result as large as the accumulator, which short strips do not repay.
    seconds += cost.task * swept.shape[0] / schedule.strip * cost.passes * 3e-11 / lanes
    passes, memory = cost.passes + route.staged, max(memory, schedule.memory)
    driving = estimate.serial_seconds / estimate.cost.passes
    return Plan(route, schedule, estimate.capacity, rank, passes, memory, disk, seconds, driving)
