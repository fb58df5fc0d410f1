"""Feather and Arrow IPC files, which are read once, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from bigsvd.blocks.labels import Labelled
from bigsvd.blocks.source import Array
from bigsvd.execution.budget import Budget
from bigsvd.io.paths import DataPath
from bigsvd.io.scratch import local_budget, require_room
from bigsvd.io.tables.arrow import long_cells, read_batches
from bigsvd.options.reading import ReadOptions


def read_feather(place: DataPath, options: ReadOptions, budget: Budget) -> Labelled:
    with _opened(place) as reader:
        return read_batches(reader, options, place.name)


def feather_cells(
    place: DataPath, options: ReadOptions, budget: Budget
) -> Iterator[tuple[Any, Any, Array]]:
    """Yield the rows, columns and values of a long table."""
    with _opened(place) as reader:
        yield from long_cells(reader.schema, reader, options.long or [], place.name)


@contextmanager
def _opened(place: DataPath) -> Iterator[pa.RecordBatchReader]:
    """Open either of Arrow's layouts: Feather's, or the stream that Hugging Face datasets use."""
    with place.open() as file:
        if place.read(0, 6) != b"ARROW1":
            yield pa.ipc.open_stream(file)
            return
        stored = pa.ipc.open_file(file)
        count = stored.num_record_batches
        require_room(
            3 * place.size() // max(count, 1), f"each batch of {place.name}", local_budget()
        )
        yield pa.RecordBatchReader.from_batches(stored.schema, map(stored.get_batch, range(count)))
