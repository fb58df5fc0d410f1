"""Lets zarr-python work on a ``DataPath``, with its retries."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from bigsvd.io.paths import DataPath


class PlaceStore(Store):
    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, place: DataPath, read_only: bool = True) -> None:
        super().__init__(read_only=read_only)
        self.place = place

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlaceStore) and other.place == self.place

    def __str__(self) -> str:
        return self.place.name

    def with_read_only(self, read_only: bool = False) -> PlaceStore:
        return PlaceStore(self.place, read_only)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            content = await asyncio.to_thread((self.place / key).read, *_bounds(byte_range))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None
        return prototype.buffer.from_bytes(content)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.place / key).exists)

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        await asyncio.to_thread((self.place / key).write, value.as_numpy_array())

    async def delete(self, key: str) -> None:
        self._check_writable()
        await asyncio.to_thread((self.place / key).remove)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        folder = self.place / prefix.rstrip("/")
        for name in await asyncio.to_thread(folder.files):
            yield (folder / name).fs_path.removeprefix(self.place.fs_path).lstrip("/")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread((self.place / prefix.rstrip("/")).children):
            yield name


def _bounds(request: ByteRequest | None) -> tuple[int | None, int | None]:
    if request is None:
        return None, None
    if isinstance(request, RangeByteRequest):
        return request.start, request.end
    return (request.offset if isinstance(request, OffsetByteRequest) else -request.suffix), None
