"""The options that choose the form of a written matrix."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import MinLen

from bigsvd.errors import ParameterError

DType = Annotated[
    Literal["float16", "float32", "float64"] | None,
    "The type of the written cells. Default: the matrix's own.",
]
Vector = Annotated[
    Annotated[str, MinLen(1)] | None,
    "Write each row as a list, in one column of this name. For .parquet and .feather.",
]
_HALF_FORMATS = ("parquet", "feather", "zarr", "npy")


@dataclass(frozen=True)
class WriteOptions:
    dtype: DType = None
    vector: Vector = None

    def check(self, ending: str) -> None:
        """Refuse what the format with this ``ending`` cannot hold."""
        if self.dtype not in (None, "float16", "float32", "float64"):
            message = f"dtype={self.dtype!r} should be float16, float32 or float64"
            raise ParameterError(message, "dtype")
        if self.dtype == "float16" and ending not in _HALF_FORMATS:
            formats = ", ".join(f".{x}" for x in _HALF_FORMATS)
            raise ParameterError(f".{ending} cannot hold float16; write {formats}", "dtype")
        if self.vector is not None and not (isinstance(self.vector, str) and self.vector):
            raise ParameterError(f"vector={self.vector!r} should be a column's name", "vector")
        if self.vector and ending not in ("parquet", "feather"):
            raise ParameterError(f"vector= is for .parquet and .feather, not .{ending}", "vector")
