"""A matrix stored as its factors, from which ``read`` rebuilds any rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigsvd.decompose.model import Decomposition
from bigsvd.execution.context import budget_for
from bigsvd.io.zarrs.axes import StoredAxis
from bigsvd.io.zarrs.bundle import store_at, write_contents
from bigsvd.io.zarrs.dense import write_dense
from bigsvd.io.zarrs.group import creating
from bigsvd.matrix import Matrix
from bigsvd.paths import StorageOptions, Url


@dataclass(frozen=True, eq=False, repr=False)
class Compressed:
    """The result of ``compress``. The left vectors are computed from ``input`` as it is saved."""

    model: Decomposition
    input: Matrix

    @property
    def numbers(self) -> int:
        """How many numbers the two factors hold, with the singular values taken into one."""
        return sum(self.input.shape) * self.model.rank

    def save(self, path: Url, storage_options: StorageOptions = None) -> None:
        """Store ``left * singular_values @ components * scale + mean``, streaming ``left``."""
        model, left = self.model, self.model.left_vectors(self.input).data
        dtype, component = left.source.layout.dtype, StoredAxis(("component",), (model.rank,))
        arrays = {
            "singular_values": (["component"], model.singular_values),
            "components": (["component", "column"], np.asarray(model.components, dtype)),
            "mean": (["column"], model.mean),
            "scale": (["column"], model.standardizer.inverse_factors),
        }
        attrs = {"model": model.id, "relative_error": float(model.relative_error[-1])}
        budget = budget_for(model.run_options)
        with creating(store_at(path, storage_options), "compressed", attrs) as store:
            store.taken.add("left")
            store.manifest["quantity"] = model.quantity and model.quantity.to_json()
            rows = write_contents(store, arrays, {"row": left.rows, "column": model.columns})["row"]
            write_dense(store, "left", left.source, [rows, component], budget)

    def summary(self) -> dict[str, Any]:
        m, n = self.input.shape
        return {**self.model.summary(), "numbers_kept": self.numbers, "numbers": m * n}

    def __repr__(self) -> str:
        (m, n), model = self.input.shape, self.model
        return (
            f"{model!r}\nrank {model.rank} keeps {self.numbers:,} of {m * n:,} numbers "
            f"({self.numbers / (m * n):.1%}), at a relative error of {model.relative_error[-1]:.6g}"
        )
