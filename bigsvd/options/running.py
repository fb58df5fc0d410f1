"""What a call may use. Every verb that computes takes these."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from annotated_types import Ge


@dataclass(frozen=True)
class RunOptions:
    memory: Annotated[
        int | str | None,
        "Memory budget, such as 2GB. Default: half of what the process may use.",
    ] = None
    workers: Annotated[
        Annotated[int, Ge(1)] | None, "Threads to compute on. Default: one for each core."
    ] = None
    scratch: Annotated[
        Path | None, "Folder for temporary copies. Default: the system's temporary folder."
    ] = None
