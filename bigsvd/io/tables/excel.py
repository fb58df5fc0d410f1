"""Reads a sheet of a workbook, by saving it as CSV and reading that like any text table."""

import csv
from dataclasses import replace
from itertools import islice
from typing import Any

from bigsvd.blocks.labels import Labelled
from bigsvd.errors import InputError, ParameterError, nearest
from bigsvd.execution.budget import Budget
from bigsvd.io import faults
from bigsvd.io.scratch import ScratchFile, require_room
from bigsvd.io.tables.long import Cells
from bigsvd.io.tables.text import read_text, text_cells
from bigsvd.options.reading import ReadOptions
from bigsvd.paths import DataPath

_SAVED: dict[str, Any] = {"delimiter": ",", "quote": '"', "encoding": "utf-8", "decimal": None}
"""The options that read the CSV as ``_as_csv`` saves it."""
_MEMORY_PER_BYTE = 16
"""How many times the size of its file a workbook may take in memory."""


def read_excel(path: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    return read_text(_as_csv(path, options.variable, budget), replace(options, **_SAVED), budget)


def excel_cells(path: DataPath, options: ReadOptions, budget: Budget) -> Cells:
    return text_cells(_as_csv(path, options.variable, budget), replace(options, **_SAVED), budget)


def _as_csv(path: DataPath, wanted: str | None, budget: Budget) -> DataPath:
    """Save the sheet ``wanted``, or the only one with numbers. Its rows keep their numbers."""
    require_room(_MEMORY_PER_BYTE * path.size(), path.name, budget)
    with path.open() as file:
        book = faults.library("python_calamine", "excel").load_workbook(file)
    if wanted is not None and wanted not in book.sheet_names:
        hint = nearest(wanted, book.sheet_names)
        raise ParameterError(f"{path.name} has no sheet {wanted!r}; {hint}", "variable")
    names = [wanted] if wanted else book.sheet_names
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    names = [x for x in names if _has_numbers(sheets[x])] or [x for x in names if sheets[x].end]
    if len(names) > 1:
        message = f"{path.name} has the sheets {', '.join(names)}; choose one with variable="
        raise ParameterError(message, "variable")
    if not names:
        raise InputError(f"{path.name} has no rows")
    copy = ScratchFile(path.name, budget)
    with copy.path.open("w", encoding="utf-8", newline="") as text:
        csv.writer(text).writerows(_shown(row) for row in sheets[names[0]].iter_rows())
    return replace(copy.data_path, name=path.name)


def _has_numbers(sheet: Any) -> bool:
    """Tell a sheet of data from one of notes, which has numbers in one row at most."""
    rows = sheet.iter_rows() if sheet.end else ()
    numeric = (row for row in rows if any(type(x) in (int, float) for x in row))
    return len(list(islice(numeric, 2))) == 2


def _shown(row: list[Any]) -> list[Any]:
    """Write whole numbers as a sheet shows them, so that years and IDs have no decimals."""
    return [int(x) if isinstance(x, float) and x.is_integer() and abs(x) < 1e15 else x for x in row]
