"""The verbs that fit a decomposition, and those that apply one."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Gt, Le

from bigsvd.errors import ParameterError
from bigsvd.options import options_from
from bigsvd.options.fitting import FitOptions
from bigsvd.verbs.plans import Call, Plan, plan_one_sweep
from bigsvd.verbs.verb import Data, Fitted, Verb, verb

if TYPE_CHECKING:
    from bigsvd.decompose.compression import Compressed
    from bigsvd.decompose.model import Decomposition
    from bigsvd.execution.budget import Budget
    from bigsvd.matrix import Matrix


def _plan_fit(call: Call, center: bool = False, with_rows: bool = False) -> Plan:
    """Plan a fit that stores its components, and if ``with_rows``, each row's scores."""
    from bigsvd.decompose.fitting import plan_fit

    (m, n), options = call.input.shape, options_from(FitOptions, call.arguments)
    fit = plan_fit(call.input, options, center, call.budget)
    asked = options.rank if isinstance(options.rank, int) else None
    rank = call.rank or asked or min(fit.capacity, m, n)
    cells = rank * (m + n if with_rows else n)
    return Plan(fit.method, fit.passes, fit.memory, fit.disk + cells * call.input.dtype.itemsize)


def _plan_scores(call: Call) -> Plan:
    return plan_one_sweep(call, call.rank)


@verb(plan=_plan_fit, update="absorb")
def svd(input: Data, options: FitOptions, budget: "Budget") -> "Decomposition":
    """Find the largest singular values of a matrix, and their vectors."""
    from bigsvd.decompose.fitting import fit

    return fit(input, options, center=False, budget=budget)


@verb(plan=partial(_plan_fit, center=True), update="absorb")
def pca(input: Data, options: FitOptions, budget: "Budget") -> "Decomposition":
    """Find the principal components: the SVD of the centred matrix."""
    from bigsvd.decompose.fitting import fit

    return fit(input, options, center=True, budget=budget)


@verb(plan=partial(_plan_fit, with_rows=True))
def compress(input: Data, options: FitOptions, budget: "Budget") -> "Compressed":
    """Keep a matrix as its leading factors, which read opens as a lazy matrix."""
    from bigsvd.decompose.compression import Compressed
    from bigsvd.decompose.fitting import fit

    for name in ("normalize", "log1p", "anomaly"):
        if getattr(options, name):
            raise ParameterError(f"compress cannot undo {name}, so it does not take it", name)
    return Compressed(fit(input, options, center=False, budget=budget), input)


@Verb
def update(
    input: Data,
    model: Fitted,
    forget: Annotated[float, Gt(0), Le(1), "The weight of the rows seen so far."] = 1.0,
) -> "Decomposition":
    """Add new rows to a model, without reading the old ones."""
    return _decomposition(model).update(input, forget)


@verb(plan=_plan_scores)
def transform(input: Data, model: Fitted) -> "Matrix":
    """Project rows onto a model's components, giving their scores."""
    return _decomposition(model).transform(input)


@Verb
def inverse_transform(input: Data, model: Fitted) -> "Matrix":
    """Turn scores back into rows."""
    return _decomposition(model).inverse_transform(input)


@verb(plan=lambda call: plan_one_sweep(call, call.input.shape[1]))
def reconstruct(input: Data, model: Fitted) -> "Matrix":
    """Rebuild rows from a model's components alone."""
    return _decomposition(model).reconstruct(input)


@verb(plan=_plan_scores)
def left_vectors(input: Data, model: Fitted) -> "Matrix":
    """Give the left singular vectors: scores divided by the singular values."""
    return _decomposition(model).left_vectors(input)


def _decomposition(model: Any) -> "Decomposition":
    from bigsvd.decompose.model import Decomposition

    if not isinstance(model, Decomposition):
        kind = type(model).__name__
        raise ParameterError(f"model should come from svd or pca, but is of type {kind}", "model")
    return model
