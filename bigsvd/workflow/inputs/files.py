"""The files that a stage reads, and hashes of their rows that tell an append from a rewrite."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bigsvd.blocks.arithmetic import dense, mapped
from bigsvd.blocks.select import Selected, selected_axis
from bigsvd.blocks.source import Array, Block
from bigsvd.errors import InputError
from bigsvd.execution.context import budget_for
from bigsvd.execution.orientation import by_rows
from bigsvd.execution.planner import Cost, plan_sweep
from bigsvd.execution.sweep import sweep
from bigsvd.io.inputs import expand
from bigsvd.io.paths import DataPath
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.workflow.inputs.listing import Listing, listing_of
from bigsvd.workflow.records import Part, Tail
from bigsvd.workflow.spec.stage import Stage
from bigsvd.workflow.spec.templates import PathPattern, Secrets


@dataclass(frozen=True)
class InputFile:
    """A file or a zarr store, as it was listed. It is opened only when its rows are needed."""

    url: str
    label: str
    """What records call it: free of secrets, and the same wherever the project is moved."""
    listing: Listing
    stage: Stage = field(compare=False)

    @cached_property
    def matrix(self) -> Matrix:
        return as_matrix(self.url, self.stage.read_options)

    def require_unchanged(self, parts: list[Part] | None = None) -> None:
        """List the file again, and raise if it has changed; given ``parts``, if those rows have."""
        now = replace(self, listing=listing_of(self.url, self.stage.storage_options))
        if now != self and not (parts and now.listing and now.still_has(parts)):
            raise InputError(
                f"{self.label} changed while it was being read, so nothing was published; run "
                "again once it is whole, and let ready: name a file that says so"
            )

    def row_count(self, known: list[Part]) -> int:
        """Count the rows. The file stays closed if one of ``known`` saw it as it is now."""
        counts = (x.file_rows for x in known if x.signature == self.listing.signature)
        return max(counts, default=0) or len(self.matrix)

    def digest(self, start: int, stop: int) -> str:
        """Hash these rows in one pass. Their order, and how they are stored, do not matter."""
        source = row_range(self.matrix, start, stop).data.source
        budget = budget_for()  # as for a stage, this comes after the input is opened
        source, n = by_rows(source, budget), source.shape[1]
        if not source.shape[0]:
            return "empty"
        title = f"recognising the rows of {self.label}"
        budget = budget.local() if source.layout.resident else budget
        schedule = plan_sweep(source, Cost(shared=8 * n, copies=4), budget, title)
        kernel = partial(_hash_rows, _mixed(np.arange(1, n + 1, dtype=np.uint64)) | 1)
        return f"{sweep(source, schedule, kernel, title=title) % 2**64:016x}"

    def still_has(self, parts: list[Part], tail: Tail | None = None) -> bool:
        """Return whether these rows are as they were. A store's ``tail`` can spare reading them."""
        stale = [x for x in parts if x.signature != self.listing.signature]
        if not stale:
            return True
        if any(not x.digest or x.stop > len(self.matrix) for x in stale):
            return False
        only_grew = (
            tail is not None
            and tail.stop <= len(self.matrix)
            and self.listing.before(tail.last_chunks).signature == tail.settled
            and self.digest(tail.start, tail.stop) == tail.digest
        )
        return only_grew or all(self.digest(x.start, x.stop) == x.digest for x in stale)

    def tail(self) -> Tail:
        """Describe the end of a zarr store, so that a later run can recognise an append."""
        edges, stop = self.matrix.data.source.layout.row_edges, len(self.matrix)
        start = 0 if edges is None else int(edges[edges < stop].max(initial=0))
        last = self.listing.last_chunks()
        settled, digest = self.listing.before(last).signature, self.digest(start, stop)
        return Tail(last_chunks=last, settled=settled, start=start, stop=stop, digest=digest)

    def is_fill(self, row: int) -> bool:
        """Return whether a row of a zarr store is what it gives where nothing is written yet."""
        if not self.listing.is_store or self.matrix.data.source.layout.sparse:
            return False
        import zarr

        from bigsvd.io.zarrs.group import find_node

        node = find_node(DataPath.at(self.url, self.stage.storage_options))
        if node is None or "bigsvd" in node.attrs:  # bigsvd marks its own stores as finished
            return False
        arrays = [node] if isinstance(node, zarr.Array) else [x for _, x in node.arrays()]
        fills = [x.fill_value or 0 for x in arrays if x.ndim > 1 and x.dtype.kind in "biuf"]
        source = self.matrix.data.source
        cells = dense(source.read(slice(row, row + 1), source.all_columns))
        return bool((np.isnan(cells) | np.isin(cells, fills)).all())


def list_files(path: PathPattern, stage: Stage, secrets: Secrets) -> list[InputFile]:
    """Return the files that match ``path``, or raise ``InputError`` if there are none."""
    files = []
    for url in expand(path.pattern, stage.storage_options):
        label = secrets.hide(os.path.relpath(url, path.base) if path.base else url)
        files.append(InputFile(url, label, listing_of(url, stage.storage_options), stage))
    return files


def row_range(matrix: Matrix, start: int, stop: int) -> Matrix:
    """Return a lazy view of the rows from ``start`` up to ``stop``, with their labels."""
    data, span = matrix.data, range(start, stop)
    if len(span) == len(matrix):
        return matrix
    source, rows = Selected(data.source, span, None), selected_axis(data.rows, span)
    part = Matrix(replace(data, source=source, rows=rows), matrix.attrs)
    part.opened_from = matrix.opened_from
    return part


def _hash_rows(keys: Array, block: Block, first_row: int) -> int:
    """Sum a hash of each row: its cells' bits, each times its column's odd key in ``keys`` (n,)."""
    return int(_mixed(mapped(block, _bits) @ keys + 1).sum())


def _bits(values: Array) -> Array:
    bits = values.astype(np.float64).view(np.uint64)
    bits ^= bits >> 32  # a product forgets its factors' high bits
    return bits


def _mixed(x: Array) -> Array:
    """Scramble 64-bit integers with the finalizer of SplitMix64."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return np.asarray(x ^ (x >> 31))
