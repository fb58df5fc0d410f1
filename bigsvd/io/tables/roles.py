"""Decides which columns of a table are data and which are labels, for every kind of table."""

import logging
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from bigsvd.blocks.align import require_unique
from bigsvd.blocks.labels import UNNAMED
from bigsvd.errors import InputError, ParameterError
from bigsvd.io.choosing import positions_named
from bigsvd.io.tables.numbers import GAPS, is_number
from bigsvd.io.tables.original import MOST_COLUMNS
from bigsvd.options.reading import ReadOptions, listed

log = logging.getLogger("bigsvd")
_KEY = re.compile(r"(?i:id|.*[_ .]id|row[_.]?names?|year|date|timestamp)|.*[a-z]I[dD]")
_LEADING_KEY = (UNNAMED, "Unnamed: 0", "row", "#")
"""Keys only in the first column, where pandas and others put an index."""
JUDGED_ROWS = 200


class Roles(NamedTuple):
    """The positions of the table's columns of each kind."""

    data: list[int]
    labels: list[int]
    inferred: list[int]
    """Those that are labels only because their cells are not numbers."""
    candidates: list[int]
    """Those that may be categories: not numbers, not named in ``labels=``, and not like keys."""


def assign_roles(
    names: Sequence[str],
    numeric: Sequence[bool],
    options: ReadOptions,
    name: str,
    keys: Collection[str] | None = None,
    text: Callable[[int], list[str]] | None = None,
    integers: Callable[[int], list[int]] = lambda _: [],
) -> Roles:
    """Sort the columns ``names``, each ``numeric`` or not, by the options and by their names.

    ``keys`` names the numeric labels, if the file itself lists them. In a typed table, ``text``
    returns the first cells of a column of text, so that numbers stored as text can be refused.
    ``integers`` returns the first cells of a column of whole numbers.
    """
    if options.rows:
        raise ParameterError(
            f"rows= names the dimensions of an array, and {name} is a table; choose among its rows "
            "with where=, or swap them for its columns with transpose=True",
            "rows",
        )
    require_unique(list(names), name)
    wanted = [str(x) for x in listed(options.columns)]
    wanted = wanted if set(wanted) <= set(names) else []
    if options.labels is not None:
        keys = positions_named(listed(options.labels), names, "labels", name).keys()
    elif keys is None:
        keys = {
            x for i, x in enumerate(names) if _KEY.fullmatch(x) or (i == 0 and x in _LEADING_KEY)
        }
    if options.returns_table and len(names) <= MOST_COLUMNS:  # No float would hold these keys.
        long = (x for i, x in enumerate(names) if any(float(k) != k for k in integers(i)))
        keys = {*keys, *long}
    # Text that ``columns=`` names can only be meant as a category.
    chosen = [i for i, x in enumerate(names) if x in wanted and not numeric[i]]
    chosen = chosen if options.returns_table else []
    labels = [i for i, x in enumerate(names) if (x in keys or not numeric[i]) and x not in wanted]
    labels = sorted([*labels, *chosen])
    data = sorted(set(range(len(names))) - set(labels))
    inferred = [i for i in labels if names[i] not in keys and not wanted] + chosen
    if wanted:
        data = [i for i in positions_named(wanted, names, "columns", name).values() if i in data]
    if text is not None:
        for column in inferred:
            _refuse_numbers(text(column), names[column], name)
    if not (data or options.returns_table):
        shown = ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")
        raise InputError(f"{name} has no numeric data: its columns ({shown}) are all labels")
    log.debug("%s: %d columns of data; labels: %s", name, len(data), [names[i] for i in labels])
    named = {*listed(options.labels), *(x for x in names[:1] if x in _LEADING_KEY)}
    words = [i for i in labels if not (numeric[i] or names[i] in named or _KEY.fullmatch(names[i]))]
    return Roles(data, labels, inferred, words if options.columns is None else chosen)


def not_numbers(column: object, name: str, kind: object, remedy: str = "") -> InputError:
    return InputError(f"the column {column!r} of {name} holds {kind}, not numbers{remedy}")


def _refuse_numbers(cells: list[str], column: str, name: str) -> None:
    """Refuse measurements that a stray word has turned into text, and so into a label.

    Digits alone are codes: they would have been read as numbers, had nobody asked for text.
    """
    filled = [x for x in cells if x.strip().lower() not in GAPS]
    numbers = [x for x in filled if is_number(x)]
    if 2 * len(numbers) > len(filled) and not all(x.isdigit() for x in cells if x):
        word = next((x for x in cells if x and not is_number(x)), None)
        raise InputError(
            f"the column {column!r} of {name} holds numbers as text, such as {numbers[0]!r:.40}"
            + (f", beside {word!r:.40}" if word else "")
            + "; convert it to numbers, or name it in labels="
        )
