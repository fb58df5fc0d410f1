"""Preconditioned conjugate gradients, for the gaps of a series or of maps.

SciPy's version takes only flat vectors, stops by the plain residual, and copies at every step.
"""

from collections.abc import Callable

import numpy as np

from bigsvd.blocks.source import Array

Product = Callable[[Array], Array]
"""A linear map that returns a new array of the same shape."""


def conjugate_gradients(
    times: Product, right: Array, rough_inverse: Product, steps: int, tol: float = 1e-20
) -> Array:
    """Solve ``times(x) = right`` in at most ``steps``, and overwrite ``right`` with the residual.

    It stops once the residual r has ``r · rough_inverse(r) <= tol``.
    """
    solution, direction, earlier = np.zeros_like(right), np.zeros_like(right), np.inf
    for _ in range(steps):
        correction = rough_inverse(right)
        if not (size := float(np.vdot(right, correction))) > tol:
            break
        direction *= size / earlier
        direction += correction
        image = times(direction)
        if not (curvature := float(np.vdot(direction, image))) > 0:  # Only rounding is left.
            break
        solution += np.multiply(direction, size / curvature, out=correction)
        right -= np.multiply(image, size / curvature, out=image)
        earlier = size
    return solution
