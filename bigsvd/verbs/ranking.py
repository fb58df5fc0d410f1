"""The work of ``recommend`` and ``similar``, for each kind of model and for none."""

from typing import Any

from bigsvd.blocks.arithmetic import stored_values
from bigsvd.blocks.labels import naming_cells
from bigsvd.decompose.model import Decomposition
from bigsvd.errors import ParameterError
from bigsvd.execution.budget import Budget
from bigsvd.imputation.imputer import Imputer
from bigsvd.imputation.result import Imputation
from bigsvd.matrix import Matrix
from bigsvd.recommendation.feedback import Feedback
from bigsvd.recommendation.fitting import fit_ranker, plan_ranker
from bigsvd.recommendation.from_svd import recommend_by_svd, similar_by_svd
from bigsvd.recommendation.hidden import sample_users
from bigsvd.recommendation.lists import Lists
from bigsvd.recommendation.ranker import Ranker, lines_of
from bigsvd.verbs.plans import Call, Plan, plan_one_sweep

TYPICAL_PASSES = 25


def plan_lists(call: Call) -> Plan:
    """Plan the fit of a ranker, or with a model only the pass that makes lists."""
    if call.has_model:
        return plan_one_sweep(call)
    return Plan(
        "ranker", TYPICAL_PASSES, plan_ranker(call.input.data, call.budget).schedule.memory, None
    )


def checked_model(model: Any) -> Decomposition | Imputer | Ranker:
    """Return the model that makes lists, given it or a result that holds it."""
    model = model.model if isinstance(model, Imputation | Lists) else model
    if not isinstance(model, Decomposition | Imputer | Ranker):
        kind = type(model).__name__
        message = f"model should come from recommend, impute or svd, but is of type {kind}"
        raise ParameterError(message, "model")
    return model


def has_ratings(x: Matrix, seed: int, budget: Budget) -> bool:
    """Return whether ``x`` holds ratings and gaps, and not clicks or counts, from a sample."""
    layout = x.data.source.layout
    if not all(x.shape) or (layout.sparse and not layout.absent_missing):
        return False
    with naming_cells(x.data):
        sample = sample_users(lines_of(x.data, True, budget), budget, seed)[0]
    values = stored_values(sample)[:, 0]
    if not layout.sparse:  # In a table with no gaps, the zeros are what is unseen.
        return bool(len(values) < sample.shape[0] * sample.shape[1])
    return Feedback.of(values, True).kind == "ratings"


def recommended(x: Matrix, given: Any, top: int, users: Any, seed: int, budget: Budget) -> Lists:
    """Return the lists of the users in ``x``, by a ``given`` model or else by a new ranker."""
    model = fit_ranker(x.data, None, seed, budget) if given is None else checked_model(given)
    if isinstance(model, Decomposition):
        return recommend_by_svd(model, x, top, users)
    return model.recommend(x, top, users)


def most_similar(
    x: Matrix | None, given: Any, top: int, items: Any, seed: int, budget: Budget
) -> Lists:
    """Return the items' neighbours by a ``given`` model, or else by a new ranker of ``x``."""
    if given is None and x is None:
        raise ParameterError("similar needs the input or a model", "model")
    model = None if given is None else checked_model(given)
    if isinstance(model, Decomposition):
        return similar_by_svd(model, top, items)
    holds_ranker = isinstance(model, Ranker) or (model and model.ranking and model.ranking.get())
    if model and (holds_ranker or x is None):
        return model.similar(top, items)
    assert x is not None
    return fit_ranker(x.data, None, seed, budget, has_ratings(x, seed, budget)).similar(top, items)
