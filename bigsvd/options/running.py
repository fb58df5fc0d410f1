"""The memory, threads and scratch folder that a call may use. Every verb takes these."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Predicate

from bigsvd.options import Count


def is_url(text: str) -> bool:
    return "://" in text


class ScratchUrl(str):
    """A scratch folder in an object store, with the settings that open it. Pickles omit those."""

    storage_options: Mapping[str, Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ScratchUrl, (str(self),)


@dataclass(frozen=True)
class RunOptions:
    """None inherits from an enclosing call, else from the call that made the model or matrix."""

    memory: Annotated[
        int | str | None,
        "Memory budget, such as 2GB. Default: half of what the process may use.",
    ] = None
    workers: Annotated[
        Count | None, "Threads to compute on: at most, and by default, one for each core."
    ] = None
    scratch: Annotated[
        Path | Annotated[str, Predicate(is_url)] | None,
        "Folder, or s3:// URL, for temporary copies. Default: the system's temporary folder.",
    ] = None
