"""Prices each route, and picks the cheapest that fits the budget."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType

from bigsvd.decompose import compressed, gram, krylov, tsqr, wide
from bigsvd.decompose.problem import Estimate, Problem
from bigsvd.decompose.routes import EXACT_STATE, Route, routes, small_state
from bigsvd.errors import BudgetError
from bigsvd.execution.budget import Budget
from bigsvd.execution.planner import Schedule, plan_sweep
from bigsvd.execution.staging import Staged, plan_staging, staging_bytes

METHODS: dict[str, ModuleType] = {
    "gram": gram,
    "tsqr": tsqr,
    "krylov": krylov,
    "compressed": compressed,
}
WIDE_RANK = 10
"""The components of a wide matrix to leave room for, until the data says how many."""
READ_SECONDS = 6e-10
STAGE_SECONDS = 6e-10
"""For each byte, on one core."""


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
    problem: Problem, method: str, budget: Budget, what: str, after: Route | None = None
) -> Plan:
    """The cheapest plan, or the cheapest that is more exact than ``after``."""
    plans, refusals = [], []
    for route in routes(problem, method, after):
        # Failing the basis that suits the budget, the smallest: a refusal's figure must hold.
        for room in (max(budget.memory, 0), 0):
            try:
                plans.append(_priced(problem, route, budget, room, what))
                break
            except BudgetError as refusal:
                refusals.append(refusal)
    if not plans:
        raise min(refusals, key=lambda refusal: refusal.needed)
    m, n = problem.source.shape
    if problem.updatable and (n <= EXACT_STATE or small_state(m, n)):
        plans = [plan for plan in plans if plan.route.whole] or plans
    return min(plans, key=lambda plan: plan.seconds)


def _priced(problem: Problem, route: Route, budget: Budget, room: int, what: str) -> Plan:
    swept = route.oriented(problem.source)
    size = swept.nbytes(swept.all_rows, swept.all_columns)
    reading = 0 if swept.layout.resident else size * READ_SECONDS
    memory, disk, seconds = 0, 0, 0.0
    if route.staged:
        staging = plan_staging(swept, budget, what)
        memory, disk = staging.memory, staging_bytes(swept)
        seconds = (reading + disk * STAGE_SECONDS) / staging.threads
        swept, reading = Staged(swept.layout), size * READ_SECONDS / 2
    posed = route.posed(problem, swept)
    estimate: Estimate = METHODS[route.method].estimate(posed, room)
    cost, arithmetic = estimate.cost, estimate.seconds
    rank = problem.target.expected(min(swept.shape), min(estimate.capacity or WIDE_RANK, WIDE_RANK))
    if route.wide:
        rows = route.root_rows(problem, rank)
        cost = wide.with_components(cost, problem.source.shape, rows, route.dtype.itemsize)
        arithmetic += size * (cost.passes * 2e-10 + rows * 5e-12)
    schedule = plan_sweep(posed.source, cost, budget, what)
    rereads = (cost.passes - 1) * (1 - min(schedule.keep / max(size, 1), 1))
    lanes = schedule.threads * max(budget.processes, 1)
    seconds += reading * (1 + rereads) / lanes + estimate.serial_seconds
    # BLAS uses the cores that tasks leave idle, but sparse products do not.
    cores = budget.threads * max(budget.processes, 1)
    seconds += arithmetic / (lanes if posed.source.layout.sparse else cores)
    # Each strip ends in a result as large as the accumulator, which short strips do not repay.
    seconds += cost.task * swept.shape[0] / schedule.strip * cost.passes * 3e-11 / lanes
    passes, memory = cost.passes + route.staged, max(memory, schedule.memory)
    driving = estimate.serial_seconds / estimate.cost.passes
    return Plan(route, schedule, estimate.capacity, rank, passes, memory, disk, seconds, driving)
