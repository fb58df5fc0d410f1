"""Carries out ``rotate`` on a fitted model."""

import warnings
from dataclasses import replace
from typing import TypeVar

import numpy as np

from bigsvd.decompose.state import FitState, oriented
from bigsvd.decompose.varimax import Rotation, varimax
from bigsvd.errors import AccuracyWarning

Model = TypeVar("Model", bound=FitState)


def rotated(model: Model) -> Model:
    """Return the model with its components rotated, if its options ask for that.

    U S Vᵀ becomes (U R) (Rᵀ S Vᵀ). The lengths of the second factor's rows take the place of the
    singular values, largest first. So scores stay uncorrelated, and their variances add up as
    before, but the components are no longer orthogonal. Any of no variance stay as they are.
    """
    k = int(np.count_nonzero(model.singular_values))
    if not model.options.rotate or k < 2:
        return model
    axes, values, mixing = model.components, model.singular_values.copy(), np.eye(model.rank)
    rotation, unsettled = varimax(axes[:k], values[:k])
    loadings = rotation.T * values[:k]
    lengths = np.linalg.norm(loadings, axis=1)
    order = np.argsort(-lengths, kind="stable")
    values[:k], mixing[:k, :k] = lengths[order], (loadings / lengths[:, None])[order]
    components = mixing.astype(axes.dtype) @ axes
    mixing *= oriented(components)[:, None]
    diagnostics = model.diagnostics
    if unsettled > model.options.tol:
        diagnostics = replace(diagnostics, error=diagnostics.error + unsettled, converged=False)
        message = f"varimax has not settled, and may be off by {unsettled:.1e}; use a lower rank"
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return replace(
        model,
        singular_values=values,
        components=components,
        rotation=Rotation(mixing, axes),
        diagnostics=diagnostics,
    )
