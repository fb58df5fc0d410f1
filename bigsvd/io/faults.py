"""Turns whatever a format's library raises into an error that names the file."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from bigsvd.errors import BigSVDError, InputError, ParameterError
from bigsvd.paths import one_line


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Report a failure inside as one of reading the input ``name``, with a remedy if any."""
    try:
        yield
    except (BigSVDError, MemoryError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"{name} does not exist, or has lost a file: {one_line(error)}") from error
    except UnicodeDecodeError as error:
        remedy = "if it is a table, name its encoding, as in encoding='cp1252'"
        raise ParameterError(
            f"{name} is not all {error.encoding} text; {remedy}", "encoding"
        ) from None
    except Exception as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise BigSVDError(
                f"no space is left for a temporary copy of {name}; point scratch= at a larger disk"
            ) from error
        raise InputError(f"cannot read {name}: {one_line(error)}") from error


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Report an ``OSError`` inside as a failure to write the result ``name``."""
    try:
        yield
    except OSError as error:
        raise BigSVDError(f"cannot write {name}: {error.strerror or one_line(error)}") from error


def library(module: str, extra: str) -> Any:
    """Import a library that only one of the package's extras installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f'this needs {module}, which is not installed; run pip install ".[{extra}]" '
            "in bigsvd's folder"
        ) from error
