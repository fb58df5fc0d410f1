"""A matrix stored as its factors, from which ``read`` rebuilds any rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

from bigsvd.decompose.model import Decomposition
from bigsvd.execution.context import budget_for
from bigsvd.io.zarrs.compressed import write_compressed
from bigsvd.matrix import Matrix


@dataclass(frozen=True, eq=False, repr=False)
class Compressed:
    """The result of ``compress``. The left vectors are computed from ``input`` as it is saved."""

    model: Decomposition
    input: Matrix

    @property
    def numbers(self) -> int:
        """How many numbers the two factors hold, with the singular values taken into one."""
        return sum(self.input.shape) * self.model.rank

    def save(
        self, path: str | PathLike[str], storage_options: Mapping[str, Any] | None = None
    ) -> None:
        model = self.model
        write_compressed(
            path,
            model.left_vectors(self.input).data,
            model.singular_values,
            model.components,
            model.mean,
            model.standardizer.inverse_factors,
            model.columns,
            model.quantity,
            {"model": model.id, "relative_error": float(model.relative_error[-1])},
            budget_for(model.run_options),
            storage_options,
        )

    def summary(self) -> dict[str, Any]:
        m, n = self.input.shape
        return {**self.model.summary(), "numbers_kept": self.numbers, "numbers": m * n}

    def __repr__(self) -> str:
        (m, n), model = self.input.shape, self.model
        return (
            f"{model!r}\nrank {model.rank} keeps {self.numbers:,} of {m * n:,} numbers "
            f"({self.numbers / (m * n):.1%}), at a relative error of {model.relative_error[-1]:.6g}"
        )
