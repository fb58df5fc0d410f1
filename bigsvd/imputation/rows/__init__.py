"""The row models, which fill each row from its own observed cells, and their algebra.

``method=`` names ``factor``, ``gaussian``, ``mixture``, ``mean`` and ``iterative_svd``. Each is a
``GapModel``. So is ``cautious``, which wraps any of them.
"""
