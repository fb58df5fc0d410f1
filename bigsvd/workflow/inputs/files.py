"""The files that a stage reads, and whether each is whole and still has the rows that it had."""

import os
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property

import numpy as np

from bigsvd.blocks.arithmetic import dense
from bigsvd.blocks.select import Positions, Selected, selected_axis
from bigsvd.blocks.widen import in_all_columns
from bigsvd.io.inputs import expand
from bigsvd.io.tables.partitions import partition_keys
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.paths import DataPath
from bigsvd.workflow.inputs.hashing import Fingerprint, fingerprint
from bigsvd.workflow.inputs.listing import Listing, listing_of
from bigsvd.workflow.inputs.snapshot import Snapshot
from bigsvd.workflow.records import Part, Tail
from bigsvd.workflow.spec.days import day_in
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
    keyed: bool = False
    """Whether the folders above it, such as ``station=a``, label its rows."""
    day: date | None = None
    """The day near which its rows are expected."""
    _hashed: dict[tuple[int, int], Fingerprint] = field(
        default_factory=dict, init=False, compare=False
    )

    @cached_property
    def matrix(self) -> Matrix:
        return as_matrix([self.url] if self.keyed else self.url, self.stage.read_options)

    @property
    def path(self) -> DataPath:
        return DataPath.at(self.url, self.stage.storage_options)

    def has_changed(self, parts: list[Part] | None = None) -> bool:
        """List the file again, and say if it has changed; given ``parts``, if those rows have."""
        now = replace(self, listing=listing_of(self.url, self.stage.storage_options))
        return now != self and not (parts and now.listing and now.still_has(parts))

    def row_count(self, known: list[Part]) -> int:
        """Count the rows. The file stays closed if one of ``known`` saw it as it is now."""
        counts = (x.file_rows for x in known if x.signature == self.listing.signature)
        return max(counts, default=0) or len(self.matrix)

    def fingerprint(self, start: int, stop: int, dates: bool = False) -> Fingerprint:
        """Hash these rows, whatever their format; with ``dates``, also each one that is dated."""
        if dates or (start, stop) not in self._hashed:
            data, title = row_range(self.matrix, start, stop).data, f"recognising {self.label}"
            near = midnight(self.day) if self.day else np.nan
            # A row that the next day's folder repeats is still the same row.
            days = keys_of_day(partition_keys(self.path)) if self.keyed else []
            found = fingerprint(data, title, days, near if dates else None)
            self._hashed[start, stop] = replace(found, dated=None)
            return found
        return self._hashed[start, stop]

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
            and self.fingerprint(tail.start, tail.stop).digest == tail.digest
        )
        found = ((x, self.fingerprint(x.start, x.stop)) for x in stale)
        return only_grew or all(
            x.digest == y.digest and x.labels in ("", y.labels) for x, y in found
        )

    def tail(self) -> Tail:
        """Describe the end of a zarr store, so that a later run can recognise an append."""
        edges, stop = self.matrix.data.source.layout.row_edges, len(self.matrix)
        start = 0 if edges is None else int(edges[edges < stop].max(initial=0))
        last = self.listing.last_chunks()
        settled, digest = self.listing.before(last).signature, self.fingerprint(start, stop).digest
        return Tail(last_chunks=last, settled=settled, start=start, stop=stop, digest=digest)

    def is_fill(self, row: int) -> bool:
        """Return whether a row of a zarr store is what it gives where nothing is written yet."""
        if not self.listing.is_store or self.matrix.data.source.layout.sparse:
            return False
        import zarr

        from bigsvd.io.zarrs.group import find_node

        node = find_node(self.path)
        if node is None or "bigsvd" in node.attrs:  # bigsvd marks its own stores as finished
            return False
        arrays = [node] if isinstance(node, zarr.Array) else [x for _, x in node.arrays()]
        fills = [x.fill_value or 0 for x in arrays if x.ndim > 1 and x.dtype.kind in "biuf"]
        source = self.matrix.data.source
        cells = dense(source.read(slice(row, row + 1), source.all_columns))
        return bool((np.isnan(cells) | np.isin(cells, fills)).all())


def midnight(day: date) -> float:
    """Return the start of a day, in seconds since 1970."""
    return (day - date(1970, 1, 1)).days * 86_400.0


def keys_of_day(keys: dict[str, str]) -> list[str]:
    """Return those of a file's partition ``keys`` that only say which day it is."""
    return [k for k, v in keys.items() if day_in(v) or k in ("year", "month", "day")]


def folder_keys(part: Part) -> dict[str, str]:
    return partition_keys(DataPath.at(part.path.rpartition("://")[2]))


def list_files(
    path: PathPattern, stage: Stage, secrets: Secrets, nightly: bool = False
) -> list[InputFile]:
    """Return the files that match ``path``, or raise ``InputError`` if there are none.

    The files of a ``nightly`` job grow in number, so on S3 they are listed all at once.
    """
    files, options = [], stage.storage_options
    # A path through latest/ stands for another, which only expand finds out.
    on_s3 = path.pattern.startswith(("s3://", "s3a://")) and "/latest" not in path.pattern
    seen = Snapshot(path.pattern, options) if on_s3 and nightly else None
    for url in expand(path.pattern, options, seen.locate if seen else None):
        label = secrets.hide(os.path.relpath(url, path.base) if path.base else url)
        listing = seen.listing_of(url) if seen else listing_of(url, options)
        files.append(InputFile(url, label, listing, stage))
    return files


def joined(pieces: list[Matrix]) -> Matrix:
    """Stack matrices. A named column that only some of them have is a gap in the others."""
    if len(pieces) == 1:
        return pieces[0]
    whole = as_matrix(in_all_columns([x.data for x in pieces]))
    whole.opened_from = pieces[-1].opened_from
    return whole


def row_range(matrix: Matrix, start: int, stop: int) -> Matrix:
    """Return a lazy view of the rows from ``start`` up to ``stop``, with their labels."""
    return rows_at(matrix, range(start, stop))


def rows_at(matrix: Matrix, positions: Positions) -> Matrix:
    """Return a lazy view of the rows at these ascending positions, with their labels."""
    if len(positions) == len(matrix):
        return matrix
    data = matrix.data
    source, rows = Selected(data.source, positions, None), selected_axis(data.rows, positions)
    part = Matrix(replace(data, source=source, rows=rows), matrix.attrs)
    part.opened_from = matrix.opened_from
    return part
