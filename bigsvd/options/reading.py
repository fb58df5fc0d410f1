"""How a file or an object becomes a matrix. Every verb with an input takes these."""

import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Len, MaxLen, MinLen

from bigsvd.errors import ParameterError

Markers = float | str | list[float | str]
Choice = str | list[int | str | bool]
if TYPE_CHECKING:  # ``read`` takes a list apart, so the reader of a format gets only one name.
    Variables = str | None
else:
    Variables = str | Annotated[list[str], MinLen(1)] | None


@dataclass(frozen=True)
class ReadOptions:
    variable: Annotated[
        Variables, "The array to read, where a file holds several; or some, to go side by side."
    ] = None
    rows: Annotated[
        str | list[str] | None,
        "The dimensions of an array that become rows. Default: the first.",
    ] = None
    columns: Annotated[
        Choice | None,
        "The columns to use: names, positions, START:STOP, or a flag in AnnData's var.",
    ] = None
    where: Annotated[
        Choice | None,
        "The rows to use: positions, START:STOP, LABEL=VALUE, or a label that is true or false.",
    ] = None
    labels: Annotated[
        str | list[str] | None,
        "The numeric columns of a table that are labels. Default: those named like keys.",
    ] = None
    transpose: Annotated[bool, "Swap rows and columns, after choosing them."] = False
    missing: Annotated[
        Markers | dict[str, Markers] | None,
        "More values that mark a gap, such as -999, or a mapping of them by column.",
    ] = None
    valid_range: Annotated[
        bool | None,
        "Whether cells outside a variable's valid range are gaps. Default: yes, unless most are.",
    ] = None
    long: Annotated[
        Annotated[list[str], Len(2, 3)] | None,
        "Read a table of one cell a line; name its row, column and value columns. "
        "With no value, it counts the lines.",
    ] = None
    absent: Annotated[
        Literal["zero", "missing"] | None, "What a cell absent from sparse data means."
    ] = None
    duplicates: Annotated[
        Literal["sum", "mean", "min", "max", "first", "last"] | None,
        "How to settle a pair that a long table repeats. Default: stop.",
    ] = None
    absent_chunks: Annotated[
        Literal["error", "fill"], "What to make of a whole band of zarr chunks that is absent."
    ] = "error"
    header: Annotated[
        bool | None, "Whether a text table names its columns. Default: judged from the file."
    ] = None
    delimiter: Annotated[
        Annotated[str, MinLen(1)] | None,
        "What separates a text table's cells. Default: judged from the file.",
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, "A text table's decimal mark. Default: judged from the file."
    ] = None
    encoding: Annotated[
        str | None, "A text table's encoding. Default: UTF-8, UTF-16 or Windows-1252."
    ] = None
    skip_rows: Annotated[
        Annotated[int, Ge(0)] | None,
        "How many lines lie above a text table or a sheet's. Default: judged from the file.",
    ] = None
    quote: Annotated[
        Annotated[str, MaxLen(1)] | None,
        "The letter around a text table's quoted cells, or '' for none. Default: a double quote.",
    ] = None
    storage_options: Annotated[
        dict[str, Any] | None, "Settings for fsspec, such as an S3 endpoint_url."
    ] = field(default=None, repr=False)
    returns_table: ClassVar[bool] = False
    """Whether the result is the table itself. That may be all labels, and hold any integer."""

    def __post_init__(self) -> None:
        if self.long and self.long[2:] and self.absent is None:
            raise ParameterError(
                "long= needs absent='missing' (as for ratings) or absent='zero' (as for counts), "
                "to say what a pair that is not in the table means",
                "absent",
            )
        if self.duplicates and not self.long:
            raise ParameterError("duplicates= applies only with long=", "duplicates")

    def numeric_markers(self, column: str = "") -> list[float]:
        """Return the numbers that mark a gap in every column, or those given for ``column``."""
        given = self.missing.get(column) if isinstance(self.missing, dict) else self.missing
        return [float(x) for x in listed(given) if _is_number(x)]

    def gap_words(self) -> list[str]:
        """Return the markers that are words, which only text can hold."""
        given = self.missing.values() if isinstance(self.missing, dict) else [self.missing]
        return [x for markers in given for x in listed(markers) if not _is_number(x)]

    def markers_as_text(self) -> frozenset[str]:
        """Return the markers as a column of text would spell them."""
        return frozenset([*self.gap_words(), *(f"{x:.15g}" for x in self.numeric_markers())])


class WithCategories(ReadOptions):
    """The options of a verb that uses a table's categories, and gives the table back."""

    returns_table = True


def _is_number(marker: float | str) -> bool:
    try:
        float(marker)
    except ValueError:
        return False
    return True


def file_and_variable(given: str | os.PathLike[str]) -> tuple[str | None, str | None]:
    """Take apart VARIABLE, FILE or FILE:VARIABLE. A file has a dot or a slash in its name."""
    text = os.fspath(given)
    if isinstance(given, str) and not {".", "/"} & set(text):
        return None, text
    both = re.fullmatch(r"(.*\.\w+):(\w+)", text)
    return (both[1], both[2]) if both else (text, None)


def listed(value: Any) -> list[Any]:
    """Return an option that takes one value or several as a list, which is empty for None."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
