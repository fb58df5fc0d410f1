"""A rechunked copy in an object store. It is written by columns, and read by rows."""

import numpy as np

from bigsvd.blocks import buffers
from bigsvd.blocks.source import Array, Block, Layout, Source, length, overlaps
from bigsvd.execution.job import ordered_map
from bigsvd.execution.temporary import RemoteScratch
from bigsvd.paths import REQUESTS


class RemoteStaged(Source):
    """One object for each band of columns, in C order, so that its rows are one range of bytes.

    Until ``create`` is called, it is only planned.
    """

    def __init__(self, like: Layout) -> None:
        self.layout = Layout(like.shape, like.dtype, remote=True)

    def create(self, scratch: RemoteScratch, edges: Array) -> None:
        """Take a folder, and the ``edges`` of the bands that ``store`` will be given."""
        self._scratch, self._folder, self._edges = scratch, scratch.path, edges

    def store(self, block: Block, start: int) -> int:
        """Write k columns from ``start`` on, given with shape (k, m), as a sweep's kernel."""
        (self._folder / str(start)).write(np.ascontiguousarray(block.T).data.cast("B"))
        return 0

    def read(self, rows: slice, columns: slice) -> Block:
        block = buffers.empty((length(rows), length(columns)), self.layout.dtype)

        def fetch(band: tuple[int, slice]) -> None:
            (first, last), wanted = self._edges[band[0] :][:2].tolist(), band[1]
            size = (last - first) * block.itemsize
            content = (self._folder / str(first)).read(rows.start * size, rows.stop * size)
            cells = np.frombuffer(content, block.dtype).reshape(len(block), last - first)
            block[:, first + wanted.start - columns.start :][:, : length(wanted)] = cells[:, wanted]

        list(ordered_map(fetch, overlaps(self._edges, columns) if block.size else (), REQUESTS))
        return block

    def footprint(self, rows: slice, columns: slice) -> int:
        return self.nbytes(rows, columns) + 2 * self.nbytes(rows, self.all_columns)

    def close(self) -> None:
        self._scratch.close()
