"""A temporary copy of a source whose chunks run the wrong way for a sweep."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.source import Block, Layout, Source, length
from bigsvd.blocks.views import transposed
from bigsvd.errors import BigSVDError, ClusterError
from bigsvd.execution.context import computing, current_resources, scratch_folder
from bigsvd.execution.planner import Cost, Schedule, plan_sweep
from bigsvd.execution.resources import Resources, format_bytes
from bigsvd.execution.sweep import sweep

log = logging.getLogger("bigsvd")


class Staged(Source):
    """A raw file that holds one column after another. With no ``file``, it serves for planning."""

    def __init__(self, like: Source, file: str | int = "") -> None:
        self.layout = Layout(like.shape, like.layout.dtype)
        self.file = file

    def read(self, rows: slice, columns: slice) -> Block:
        block = np.empty((length(columns), length(rows)), self.layout.dtype)
        with self._opened() as descriptor:
            for column, values in enumerate(block, columns.start):
                if os.preadv(descriptor, [values], self._at(rows.start, column)) < values.nbytes:
                    raise BigSVDError(f"the scratch copy {self.file} was cut short")
        return block.T

    def store(self, block: Block, start: int, absent_missing: bool) -> int:
        """A kernel that writes a block of columns, given as rows."""
        left = np.ascontiguousarray(dense(block, absent_missing)).data.cast("B")
        position = self._at(0, start)
        with self._opened() as descriptor:
            while left:
                written = os.pwrite(descriptor, left, position)
                left, position = left[written:], position + written
        return 0

    def _at(self, row: int, column: int) -> int:
        return (column * self.shape[0] + row) * self.layout.dtype.itemsize

    @contextmanager
    def _opened(self) -> Iterator[int]:
        if isinstance(self.file, int):
            yield self.file
            return
        try:
            with open(self.file, "r+b", buffering=0) as file:  # noqa: PTH123
                yield file.fileno()
        except FileNotFoundError:
            raise ClusterError(
                f"a worker cannot see {self.file}; set scratch to a folder that all workers share"
            ) from None


def plan_staging(source: Source, resources: Resources, what: str) -> Schedule:
    layout = source.layout
    row = layout.shape[0] * layout.dtype.itemsize if layout.sparse else 0
    return plan_sweep(transposed(source), Cost(copies=1, row=row), resources, what)


def staging_bytes(source: Source) -> int:
    return source.shape[0] * source.shape[1] * source.layout.dtype.itemsize


@contextmanager
def staged(source: Source) -> Iterator[Source]:
    """Read ``source`` once by blocks of columns, into a copy that can be cut anywhere."""
    folder, size = scratch_folder() or tempfile.gettempdir(), staging_bytes(source)
    os.makedirs(folder, exist_ok=True)  # noqa: PTH103
    if (free := shutil.disk_usage(folder).free) < size:
        raise BigSVDError(
            f"the input's chunks call for a rechunked copy of {format_bytes(size)}, but {folder} "
            f"has {format_bytes(free)} free; set scratch to a folder with more room"
        )
    log.info("staging a rechunked copy of %s in %s", format_bytes(size), folder)
    with computing() as backend, ExitStack() as stack:
        if backend.resources.processes:
            name = stack.enter_context(tempfile.NamedTemporaryFile(prefix="bigsvd-", dir=folder))
            copy = Staged(source, name.name)
        else:  # a file with no name is gone even if the process is killed
            copy = Staged(source, stack.enter_context(tempfile.TemporaryFile(dir=folder)).fileno())
        kernel = partial(copy.store, absent_missing=source.layout.absent_missing)
        schedule = plan_staging(source, current_resources(), "staging")
        sweep(transposed(source), schedule, kernel, title="staging")
        yield copy
