"""A model as one subtraction and one product: for services, and for scoring a few rows at once."""

from typing import Any, NamedTuple

import numpy as np

from bigsvd.blocks.products import Product
from bigsvd.blocks.source import Array
from bigsvd.decompose.state import FitState
from bigsvd.errors import InputError
from bigsvd.matrix.matrix import FEW_CELLS

LARGEST_KEPT = 4_000_000
"""The most cells of components that a model keeps a second copy of, to score such arrays."""
_KEEP_VALUES = ("row_filter", "gaps", "features")
"""The steps that change no cell of a row without gaps. They only leave out rows or columns."""
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.float16))


class Affine(NamedTuple):
    """The scores of rows x are ``(x - offset) @ matrix``, with the shapes (n,) and (n, rank)."""

    offset: Array
    matrix: Array


def projection_of(model: FitState, divisors: Array) -> Affine:
    """Return the map to scores over ``divisors``, with zeros for the columns that it ignores."""
    for step in model.preparation.steps:
        if step.name not in _KEEP_VALUES:
            raise InputError(
                f"the model has no projection, because its step {step.name} is not one linear map "
                "of every row; use transform, or prepare the rows yourself and fit without it"
            )
    dtype, n, kept = model.components.dtype, model.input_columns.size, model.preparation.kept
    product = Product(model.scoring(divisors), slice(None), dtype)
    offset, matrix = np.zeros(n, dtype), np.zeros((n, model.rank), dtype)
    used = slice(None) if kept is None else kept
    offset[used], matrix[used] = product.mean, product.right
    return Affine(offset, matrix)


class QuickScorer:
    """Scores a small array of floats with no plan, no labels and no threads."""

    def __init__(self, model: FitState, divisors: Array) -> None:
        steps = {step.name: step for step in model.preparation.steps}
        known = steps.keys() <= {"gaps", "normalize", "features"}
        n, chosen = model.input_columns.size, model.input_columns.chosen
        reordered = chosen and chosen.whole and chosen.whole.size == n
        as_given = not reordered and "missing" not in model.input_columns.read_with
        usable = known and as_given and model.components.size <= LARGEST_KEPT
        self.width = n if usable else None
        self.normalize, self.kept = steps.get("normalize"), model.preparation.kept
        self.scoring, self.products = model.scoring(divisors), dict[np.dtype[Any], Product]()

    def __call__(self, x: Any) -> Array | None:
        """Return the scores of a vector or of rows, shape (m, rank), or None for any other ``x``.

        That includes rows with a gap or an infinity, for which ``transform`` has its rules.
        """
        if type(x) is list and x and all(type(cell) is float for cell in x):
            x = np.array(x)
        if type(x) is not np.ndarray or x.dtype not in _FLOATS or not 0 < x.size <= FEW_CELLS:
            return None
        if not 0 < x.ndim < 3 or x.shape[-1] != self.width or not np.isfinite(x).all():
            return None
        rows = x.reshape(-1, x.shape[-1]).astype(np.promote_types(x.dtype, "f4"), copy=False)
        if self.normalize:
            rows = self.normalize.forward(rows, slice(0, len(rows)), slice(0, self.width))
        if (product := self.products.get(rows.dtype)) is None:
            product = self.products[rows.dtype] = Product(self.scoring, slice(None), rows.dtype)
        return product.of(rows if self.kept is None else rows[:, self.kept])
