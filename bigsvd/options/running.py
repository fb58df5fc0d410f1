"""The memory, threads and scratch folder that a call may use. Every verb takes these."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from bigsvd.options import Count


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
        Path | None, "Folder for temporary copies. Default: the system's temporary folder."
    ] = None
