"""Chooses the commands to suggest after a nightly run fails, among those that can succeed."""

from bigsvd.errors import BigSVDError, BudgetError, CheckError, ParameterError
from bigsvd.workflow.records import Part
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.days import as_ranges


def remedies(plan: RunPlan, error: BigSVDError) -> tuple[str, list[str]]:
    """Return the flags for the next run, and others that would each get past ``error`` too."""
    assert plan.incremental is not None
    if error.flags == "--refit":
        lost = as_ranges(plan.incremental.days_lost_to_refit())
        return " ".join(["--refit", *(f"--exclude {days}" for days in lost)]), []
    others = ["--accept"] if isinstance(error, CheckError) else []
    if parts := parts_at_fault(plan, error):
        return "--hold", [*others, f"--exclude {parts[0].day}"]
    return error.flags, others


def parts_at_fault(plan: RunPlan, error: BigSVDError) -> list[Part]:
    """Return the new rows of the one day that ``error`` is about, if the job can spare them."""
    night = plan.night
    if not night.new or error.flags or isinstance(error, BudgetError):
        return []
    named = {x.day for x in night.parts if x.path.rpartition("../")[2] in str(error)}
    if not night.fresh:
        return night.parts if named or not isinstance(error, ParameterError) else []
    alone = len(named) == 1 < len(plan.days) and not named.intersection(plan.ledger.days)
    return [x for x in night.parts if alone and x.day in named]
