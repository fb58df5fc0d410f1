"""The public Matrix: a source of blocks, with ways to get it out."""

from bigsvd.matrix.matrix import Matrix, as_matrix

__all__ = ["Matrix", "as_matrix"]
