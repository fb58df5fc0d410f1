"""Limits the shape that a file's header declares.

A few bytes can declare a matrix that would take days to sweep. Readers call ``check_shape`` before
they allocate anything in proportion to the shape.
"""

from collections.abc import Sequence
from math import prod

from bigsvd.errors import InputError

CHUNK_LIMITS = (10**5, 10**7)
"""Chunks may outnumber the stored bytes up to the first number, and never pass the second."""
DENSE_LIMITS = (10**9, 100_000)
"""An array of more cells than the first number may have at most the second for each stored byte."""
SPARSE_LIMITS = (10**7, 1_000)
"""The same for the rows and columns of a sparse matrix, added together."""


def check_shape(
    name: str,
    shape: Sequence[int],
    stored: int | None = None,
    chunks: int = 0,
    sparse: bool = False,
) -> None:
    """Refuse a shape that is out of all proportion to the ``stored`` bytes, or has too many chunks.

    ``stored`` is None where it would be slow to find out.
    """
    shape = tuple(map(int, shape))
    size = sum(shape) if sparse else prod(max(side, 1) for side in shape)
    free, per_byte = SPARSE_LIMITS if sparse else DENSE_LIMITS
    if stored is not None and size > max(free, per_byte * int(stored)):
        raise InputError(
            f"{name} declares the shape {shape} but stores only {stored:,} bytes; past {free:,} "
            f"{'rows and columns' if sparse else 'cells'} the limit is {per_byte:,} for each byte. "
            "If the file is whole, save it again without its empty part"
        )
    low, high = CHUNK_LIMITS
    if chunks > (most := high if stored is None else min(max(low, stored), high)):
        raise InputError(
            f"{name} declares the shape {shape} in {chunks:,} chunks, and the limit for its size "
            f"is {most:,}; store it in larger chunks, or split it into several inputs"
        )


def chunk_counts(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    """Return the number of chunks along each dimension."""
    return tuple(-(-size // max(chunk, 1)) for size, chunk in zip(shape, chunks, strict=True))
