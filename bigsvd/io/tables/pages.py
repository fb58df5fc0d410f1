"""Reads a Parquet column of vectors page by page, straight into an array.

Arrow can start only at the top of a row group, which may not fit in memory, and it takes five
times as long over the float16 that it writes itself. So where the file's metadata shows equally
long lists of floats with no null, their pages are decoded here. Arrow reads everything else.
"""

import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from bigsvd.blocks import buffers
from bigsvd.blocks.flattened import Box, Stored
from bigsvd.blocks.source import Array, length, overlaps
from bigsvd.errors import InputError
from bigsvd.io.stamps import FileStamp
from bigsvd.io.tables.arrow import Field
from bigsvd.paths import DataPath

SHORTEST_LIST, LARGEST_PAGE = 32, 8_000_000
_CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd", "GZIP": "gzip"}
_PLAIN, _RUNS, _CODED = 0, 3, (2, 8)
"""Parquet's numbers for encodings. The last two index a dictionary."""
_HEADER_BYTES = 256
_LONGEST_RUN = 127
"""The header of 63 packed groups, which is the most that Arrow and Spark put in a run."""


class Page(NamedTuple):
    start: int
    """The position in the file of its content, after its header."""
    packed: int
    unpacked: int
    checksum: int | None
    codec: str | None
    cells: int = 0
    levels: tuple[int, int] | None = None
    """Where its two lists of levels end, unless they are compressed with its cells (version 1)."""
    dictionary: "Page | None" = None
    """The page of values that its cells are positions in, if they are not the values themselves."""


class PagedVectors(Stored):
    """A column of lists, shape (rows, length of a list), in its stored dtype."""

    def __init__(self, path: DataPath, field: Field, pages: list[Page]) -> None:
        self.path, self.field, self.pages = path, field, pages
        self.file_stamp = FileStamp.of(path.name, path)
        self.dtype = np.dtype(field.type.value_type.to_pandas_dtype())
        self.cell_edges = np.cumsum([0, *(page.cells for page in pages)])
        self.shape = (int(self.cell_edges[-1]) // field.size, field.size)
        self.chunk_edges = (np.unique(self.cell_edges // field.size), np.array([0, field.size]))
        self.working = max(3 * x.unpacked + x.cells * (16 if x.dictionary else 2) for x in pages)

    def read(self, box: Box) -> Array:
        out = buffers.empty((length(box[0]), width := self.shape[1]), self.dtype)
        cells, top, dictionaries = out.reshape(-1), 0, dict[Page, Array]()
        wanted = slice(box[0].start * width, box[0].stop * width)
        with self.file_stamp.reading(), self.path.open() as file:
            for number, span in overlaps(self.cell_edges, wanted):
                page, part = self.pages[number], cells[top : (top := top + length(span))]
                levels, content = _content(file, page)
                self._require_even_rows(levels, number)
                if (source := page.dictionary) is None:
                    part[:] = np.frombuffer(content, self.dtype, page.cells)[span]
                    continue
                if source not in dictionaries:
                    dictionaries = {source: np.frombuffer(_content(file, source)[1], self.dtype)}
                codes = _decoded(content[1:], content[0], page.cells)[span]
                part[:] = dictionaries[source].take(codes)
        return out[:, box[1]]

    def footprint(self, box: Box) -> int:
        return self.nbytes((box[0], slice(0, self.shape[1]))) + self.working

    def _require_even_rows(self, levels: memoryview, number: int) -> None:
        width, is_fixed = self.shape[1], pa.types.is_fixed_size_list(self.field.type)
        place = self.pages[number].cells, -int(self.cell_edges[number]) % width, width
        if not (is_fixed or _rows_are_even(bytes(levels), *place)):
            raise InputError(
                f"the column {self.field.name!r} of {self.path.name} has lists of {width} numbers "
                "and of other lengths; they must all be one length"
            )


def paged_vectors(path: DataPath, metadata: Any, fields: list[Field]) -> PagedVectors | None:
    """Return a reader for the ``fields`` of a local file, if they are one column of such lists."""
    if len(fields) != 1 or not path.local or not metadata.num_rows:
        return None
    field, leaves = fields[0], [metadata.schema.column(j) for j in range(metadata.num_columns)]
    own = [j for j, leaf in enumerate(leaves) if leaf.path.rsplit(".", 2)[0] == field.name]
    is_vector = len(own) == len(field.shape) == len(field.path) == 1 and field.size >= SHORTEST_LIST
    if not (is_vector and pa.types.is_floating(field.type.value_type)):
        return None
    pages: list[Page] = []
    with path.open() as file:
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunk = group.column(own[0])
            nulls = chunk.statistics.null_count if chunk.is_stats_set else None
            found = list(_pages(file, chunk)) if nulls == 0 and chunk.compression in _CODECS else []
            if sum(page.cells for page in found) != group.num_rows * field.size:
                return None
            pages += found
    return PagedVectors(path, field, pages)


def byte_range(chunk: Any) -> tuple[int, int]:
    """Return where a column chunk starts and stops in its file."""
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def _pages(file: Any, chunk: Any) -> Iterator[Page]:
    """Yield the data pages of a column chunk, but stop at one that is better left to Arrow.

    The numbers are those of the fields of ``PageHeader``, in Parquet's ``parquet.thrift``: 7 is a
    dictionary's header, and 5 and 8 are those of the first and the second version of data pages.
    """
    (position, end), codec, dictionary = byte_range(chunk), _CODECS[chunk.compression], None
    while position < end:
        file.seek(position)
        try:
            header, size = _struct(file.read(_HEADER_BYTES), 0)
        except (IndexError, ValueError):
            return
        page = Page(position + size, abs(header[3]), header[2], header.get(4), codec)
        position, first, second = page.start + page.packed, header.get(5), header.get(8)
        if page.unpacked > LARGEST_PAGE:
            return
        if 7 in header:
            dictionary = page._replace(cells=header[7][1], levels=(0, 0))
            continue
        if first and first[3] == first[4] == _RUNS:
            page, encoding = page._replace(cells=first[1]), first[2]
        elif second:
            page = page._replace(codec=codec if second.get(7, True) else None, cells=second[1])
            page, encoding = page._replace(levels=(second[6], second[6] + second[5])), second[4]
        else:
            return
        if encoding == _PLAIN:
            yield page
        elif encoding in _CODED and dictionary and _has_few_repeats(page, dictionary):
            yield page._replace(dictionary=dictionary)
        else:
            return


def _has_few_repeats(page: Page, dictionary: Page) -> bool:
    """Tell whether a page is about as large as its codes. Runs of repeats would be slow here."""
    return 8 * page.unpacked > 0.85 * page.cells * max(dictionary.cells.bit_length(), 10)


def _content(file: Any, page: Page) -> tuple[memoryview, memoryview]:
    """Return a page's repetition levels, which are 0 where a row begins, and its cells."""
    file.seek(page.start)
    stored = memoryview(file.read(page.packed))
    if page.checksum is not None and zlib.crc32(stored) != page.checksum % 2**32:
        raise ValueError("a page fails its CRC checksum")
    levels, skipped = page.levels or (0, 0)
    content = stored[skipped:]
    if page.codec:
        content = memoryview(pa.decompress(content, page.unpacked - skipped, page.codec)).cast("B")
    if page.levels:
        return stored[:levels], content
    end = 4 + int.from_bytes(content[:4], "little")
    return content[4:end], content[end + 4 + int.from_bytes(content[end : end + 4], "little") :]


@lru_cache(256)  # Most pages of a file have the same levels.
def _rows_are_even(levels: bytes, cells: int, first: int, width: int) -> bool:
    starts = np.flatnonzero(_decoded(memoryview(levels), 1, cells) == 0)
    return np.array_equal(starts, np.arange(first, cells, width))


def _decoded(content: memoryview, bits: int, count: int) -> Array:
    """Return ``count`` integers from runs, each of one repeated value or of packed groups of 8."""
    packed, repeats, position, total, size = [], [], 0, 0, 0
    while total < count:
        header, position = content[position], position + 1
        if header > 127:
            header, position = _varint(content, position - 1)
        if header & 1:
            step, runs = 1 + (header >> 1) * bits, 1
            if header == _LONGEST_RUN:  # These come many in a row, and are taken together.
                later = bytes(content[position - 1 + step : -step : step][:255])
                runs += len(later) - len(later.lstrip(bytes([header])))
                together = np.frombuffer(content, np.uint8, runs * step, position - 1)
                packed.append(together.reshape(runs, step)[:, 1:].tobytes())
            else:
                packed.append(bytes(content[position : position - 1 + step]))
            position, added = position - 1 + runs * step, runs * (header >> 1) * 8
            total, size = total + added, size + added
        else:
            value = content[position : (position := position + (bits + 7) // 8)]
            repeats.append((size, int.from_bytes(value, "little"), min(header >> 1, count)))
            total += header >> 1
    if bits > 25:
        raise ValueError(f"a page has codes of {bits} bits")
    joined = b"".join([*packed, bytes(4)])
    values: Array = np.empty((size // 8, 8), np.uint32)
    for place in range(8):  # Each value lies within the four bytes from the one that it starts in.
        first, shift = divmod(place * bits, 8)
        words = np.ndarray(len(values), "<u4", joined, first if size else 0, (bits,))
        np.right_shift(words, shift, out=values[:, place])
    values = values.reshape(-1)
    values &= (1 << bits) - 1
    if repeats:
        places, repeated, counts = np.array(repeats).T
        times = np.insert(np.ones(size, np.int32), places, counts)
        values = np.insert(values, places, repeated).repeat(times)
    return values[:count]


def _struct(content: bytes, position: int) -> tuple[dict[int, Any], int]:
    """Read a struct in Thrift's compact form. Return its numbers and structs, and where it ends."""
    fields, number = dict[int, Any](), 0
    while head := content[position]:
        number, kind, position = number + (head >> 4), head & 15, position + 1
        if head < 16 or kind not in (1, 2, 5, 6, 8, 12):
            raise ValueError("no page header has such a field")
        if kind == 12:
            fields[number], position = _struct(content, position)
        elif kind <= 2:
            fields[number] = kind == 1
        else:  # An integer, or the length of some bytes that are skipped.
            value, position = _varint(content, position)
            fields[number] = (value >> 1) ^ -(value & 1)
            position += value if kind == 8 else 0
    return fields, position + 1


def _varint(content: bytes | memoryview, position: int) -> tuple[int, int]:
    """Read an integer of 7 bits to a byte, and return it with where it ends."""
    value = shift = 0
    while True:
        byte, position = content[position], position + 1
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            return value, position
