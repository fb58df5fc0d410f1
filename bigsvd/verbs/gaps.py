"""The verbs that fill gaps, and that predict and recommend from ratings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge

from bigsvd.errors import ParameterError
from bigsvd.options import options_from
from bigsvd.options.imputing import ImputeOptions
from bigsvd.verbs.plans import Call, Plan, plan_one_sweep
from bigsvd.verbs.verb import Data, Fitted, verb

if TYPE_CHECKING:
    from bigsvd.execution.budget import Budget
    from bigsvd.imputation.imputer import Imputation, Imputer
    from bigsvd.matrix import Matrix


def _plan_impute(call: Call) -> Plan:
    from bigsvd.imputation.fitting import plan_impute

    m, n = call.input.shape
    if call.has_model:
        return plan_one_sweep(call, n)
    fit = plan_impute(call.input, options_from(ImputeOptions, call.arguments), call.budget)
    disk = fit.disk + m * n * call.input.dtype.itemsize
    return Plan(fit.method, fit.passes, fit.memory, disk, (m, n))


@verb(plan=_plan_impute, update="apply")
def impute(
    input: Data, options: ImputeOptions, budget: "Budget", model: Fitted = None
) -> "Imputation":
    """Fill the gaps in a matrix; with a model, by that model and with no refit."""
    from bigsvd.imputation.fitting import apply_imputer, fit_imputer

    if model is None:
        return fit_imputer(input, options, budget)
    for name, value in vars(options).items():
        if name != "seed" and value != getattr(ImputeOptions, name):
            raise ParameterError(f"{name} is fixed by the model; leave it or the model out", name)
    return apply_imputer(input, _imputer(model), options.seed, budget)


@verb(needs_gaps=True)
def predict(
    input: Data,
    model: Fitted,
    pairs: Annotated[Path | object, "A table whose first two columns name a row and a column."],
) -> "Matrix":
    """Give the expected value at some (row, column) pairs of a matrix of ratings."""
    return _imputer(model).predict(input, pairs)


@verb(needs_gaps=True)
def recommend(
    input: Data, model: Fitted, top: Annotated[int, Ge(1), "How many for each row."] = 10
) -> "Matrix":
    """Give each row's unseen columns with the highest expected values."""
    return _imputer(model).recommend(input, top)


def _imputer(model: Any) -> "Imputer":
    from bigsvd.imputation.imputer import Imputation, Imputer

    model = model.model if isinstance(model, Imputation) else model
    if not isinstance(model, Imputer):
        kind = type(model).__name__
        raise ParameterError(f"model should come from impute, but is of type {kind}", "model")
    return model
