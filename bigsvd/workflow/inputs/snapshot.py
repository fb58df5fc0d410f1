"""Lists a folder of S3 once, where asking about each file would take longer every night."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from bigsvd.io.faults import reading
from bigsvd.paths import DataPath, StorageOptions
from bigsvd.workflow.inputs.listing import Listing, listing_of, remote_entries


class Snapshot:
    """The objects that ``pattern`` may match. Any other question goes to the server."""

    def __init__(self, pattern: str, options: StorageOptions) -> None:
        self.options, self.files = options, dict[str, dict[str, Any]]()
        self.names: dict[str, set[str]] = defaultdict(set)
        """The contents of each folder that has been listed."""
        start, *wild = re.split(r"[*?\[]", pattern, maxsplit=1)
        top = DataPath.at(start.rpartition("/")[0] if wild else start, options)
        flat = bool(wild) and "/" not in wild[0].rstrip("/") and "**" not in pattern
        with reading(top.name):
            found = top.attempt(top.fs.find, top.fs_path, maxdepth=flat or None, detail=True)
        for path, info in found.items():
            self.files[path] = info
            while not flat and path.startswith(f"{top.fs_path}/"):
                path, _, name = path.rpartition("/")
                self.names[path] |= {name} - {""}

    def locate(self, url: str) -> DataPath:
        path = DataPath.at(url, self.options)
        return _Remembered(path.fs, path.fs_path, path.name, self)

    def listing_of(self, url: str) -> Listing:
        top = DataPath.at(url, self.options).fs_path
        if top not in self.files and top not in self.names:
            return listing_of(url, self.options)
        return Listing(remote_entries(top, {path: self.files[path] for path in self._below(top)}))

    def _below(self, path: str) -> list[str]:
        inner = (x for name in self.names.get(path, ()) for x in self._below(f"{path}/{name}"))
        return [x for x in (path, f"{path}/") if x in self.files] + list(inner)


@dataclass(frozen=True)
class _Remembered(DataPath):
    """A path whose ``owner`` is the snapshot that answers for it."""

    owner: Any = None

    def info(self) -> dict[str, Any]:
        if self.fs_path in self.owner.names:
            return {"type": "directory"}
        return self.owner.files.get(self.fs_path) or super().info()

    def children(self) -> list[str]:
        known = self.owner.names.get(self.fs_path)
        return (
            list(known or ()) if known or self.fs_path in self.owner.files else super().children()
        )
