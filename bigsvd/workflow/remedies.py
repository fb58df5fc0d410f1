"""Chooses the commands to suggest after a nightly run fails, among those that can succeed."""

from bigsvd.errors import BigSVDError, BudgetError, CheckError, ParameterError
from bigsvd.workflow.run_plan import RunPlan
from bigsvd.workflow.spec.days import as_ranges


def remedies(plan: RunPlan, error: BigSVDError) -> tuple[str, list[str]]:
    """Return the flags that the next run needs, and others that would each get past ``error``."""
    assert plan.incremental is not None
    night, needed = plan.night, error.flags
    if needed == "--refit":
        lost = as_ranges(plan.incremental.days_lost_to_refit())
        return " ".join([needed, *(f"--exclude {days}" for days in lost)]), []
    others = ["--accept"] if isinstance(error, CheckError) else []
    if night.new and not isinstance(error, BudgetError):
        days = {x.day for x in night.parts}
        # Among many days, the one to leave out is that of the file which the error names.
        named = {x.day for x in night.parts if x.path.rpartition("../")[2] in str(error)}
        if not night.fresh and (named or not isinstance(error, ParameterError)):
            others.append(f"--exclude {min(days)}")
        elif len(named) == 1 < len(days):
            others.append(f"--exclude {min(named)}")
    return needed, others
