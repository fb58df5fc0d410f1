"""Pickles a job once, so that it reaches each worker once and not with each task."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from bigsvd.blocks.flattened import Stored
from bigsvd.blocks.memory import DenseSource, SparseSource
from bigsvd.errors import ClusterError

INPUT_TYPES = (Stored, DenseSource, SparseSource)
"""The types that may hold an input's own cells, which stay the same from sweep to sweep."""


class Payload:
    """A pickle whose arrays lie beside it, so that neither packing nor opening copies them."""

    def __init__(self, header: bytes, buffers: list[Any]) -> None:
        self.header, self.buffers = header, buffers
        self._value: Any = None

    @classmethod
    def of(cls, value: Any, refer: Callable[[Any], int | None] = lambda _: None) -> Payload:
        """Pickle ``value``. Any object to which ``refer`` gives a number is left out."""
        header, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        _dump(value, refer, header, buffers.append)
        return cls(header.getvalue(), [np.frombuffer(x.raw(), np.uint8) for x in buffers])

    def open(self, parts: Sequence[Payload] = ()) -> Any:
        """Unpickle the value, once. Object number i that was left out comes from ``parts[i]``."""

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, number: int) -> Any:
                return parts[number].open()

        if self._value is None:
            try:
                self._value = Unpickler(io.BytesIO(self.header), buffers=self.buffers).load()
            except ImportError as error:
                raise ClusterError(
                    f"a worker cannot import {error.name}; install it on every worker"
                ) from error
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Payload, (self.header, self.buffers)

    def __sizeof__(self) -> int:
        return len(self.header) + sum(x.nbytes for x in self.buffers)


def input_bytes(value: Any) -> int:
    """Return the bytes of in-memory input that a pickle of ``value`` would hold, with no copy."""
    return sum(array.nbytes for array in found_in(found_in(value, INPUT_TYPES), np.ndarray))


def found_in(value: Any, kinds: Any) -> list[Any]:
    """Return the outermost instances of ``kinds`` that a pickle of ``value`` would hold."""
    found = {}

    def note(item: Any) -> int | None:
        if isinstance(item, kinds):
            found[id(item)] = item
        return 0 if isinstance(item, (kinds, np.ndarray)) else None  # a number stops the descent

    _dump(value, note, io.BytesIO(), None)
    return list(found.values())


def _dump(value: Any, refer: Callable[[Any], int | None], file: io.BytesIO, on_buffer: Any) -> None:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        persistent_id = staticmethod(refer)

    try:
        Pickler(file, protocol=5, buffer_callback=on_buffer).dump(value)
    except (pickle.PicklingError, TypeError) as error:
        raise ClusterError(
            f"the input, or a function applied to it, cannot be sent to workers ({error}); "
            "give the input by its path, or close the client to compute here"
        ) from error
