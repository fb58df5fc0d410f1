"""Reads several variables of an input, to go side by side."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bigsvd.blocks.fields import separate, side_by_side
from bigsvd.blocks.labels import Labelled
from bigsvd.errors import ParameterError
from bigsvd.io.inputs import expand
from bigsvd.io.maps import as_dated_row
from bigsvd.io.objects import holds_arrays
from bigsvd.io.variables import no_such_variable
from bigsvd.options.reading import ReadOptions, listed

Reader = Callable[[Any, ReadOptions], Labelled]


def read_fields(value: Any, options: ReadOptions, read: Reader) -> Labelled:
    """Return what ``read`` gives for each variable that is asked for, side by side.

    Without ``variable=``, a list of DataArrays is read so if each has another name.
    """
    names = listed(options.variable) or _array_names(value)
    if len(set(names)) < len(names):
        raise ParameterError(f"variable={names!r:.80} names the same one twice", "variable")
    if isinstance(value, Labelled) and value.columns.fields and names:
        known = separate(value)
        if absent := [name for name in names if name not in known]:
            raise no_such_variable(absent[0], known, value.name)
        parts = {name: read(known[name], replace(options, variable=None)) for name in names}
    elif len(names) > 1:
        parts = {x: _variable(value, replace(options, variable=x), read) for x in names}
        parts = {name: as_dated_row(part) for name, part in parts.items()}
    else:
        return read(value, replace(options, variable=next(iter(names), None)))
    return side_by_side(parts) if len(names) > 1 else parts[names[0]]


def holds_variables(value: Any) -> bool:
    """Tell whether ``value`` is files, datasets or named arrays, among which a name can choose."""
    return all(
        isinstance(x, str | os.PathLike) or holds_arrays(x) or _array_name(x) for x in listed(value)
    )


def _array_names(value: Any) -> list[str]:
    """Return the names in a list of DataArrays, if they are two or more and all differ."""
    names = [_array_name(x) for x in value] if isinstance(value, list | tuple) else []
    return names if len(names) == len({x.lower() for x in names if x}) > 1 else []


def _array_name(value: Any) -> str:
    is_array = hasattr(value, "coords") and not holds_arrays(value)
    return str(getattr(value, "name", None) or "") if is_array else ""


def _variable(value: Any, options: ReadOptions, read: Reader) -> Labelled:
    """Read one variable, from those of the files or objects in ``value`` that hold it."""
    items = listed(value)
    if all(isinstance(x, str | os.PathLike) for x in items):
        items = expand(value, options.storage_options)
    elif not holds_variables(items):
        raise ParameterError("variable= needs files, a Dataset or named DataArrays", "variable")
    if any(map(_array_name, items)):
        if not (own := [x for x in items if _array_name(x) == options.variable]):
            raise no_such_variable(str(options.variable), [*map(_array_name, items)], "the input")
        return read(own, options)
    try:
        return read(value, options)
    except ParameterError as error:
        if error.parameter != "variable" or not (own := _holding(items, options, read)):
            raise
        return read(own, options)


def _holding(items: list[Any], options: ReadOptions, read: Reader) -> list[Any]:
    """Return the items that have the variable."""
    found = []
    for item in items:
        with suppress(ParameterError):
            read(item, replace(options, where=None, columns=None))
            found.append(item)
    return found
