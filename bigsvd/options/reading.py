"""How a file or an object becomes a matrix. Every verb with an input takes these."""

from dataclasses import dataclass
from typing import Annotated


@dataclass(frozen=True)
class ReadOptions:
    variable: Annotated[str | None, "The array to read, where a file holds several."] = None
