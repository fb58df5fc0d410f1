"""The parameters of the verbs, each stated once.

A field is ``Annotated[type, constraints..., "help text"]``. Validation, command-line flags and the
YAML schema are derived from it. These modules import nothing heavy, so ``--help`` is instant.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any

from annotated_types import Ge

Count = Annotated[int, Ge(1)]


def options_from(group: Any, arguments: Mapping[str, Any]) -> Any:
    """Return an instance of the dataclass ``group``, from the arguments that are its fields."""
    return group(**{f.name: arguments[f.name] for f in fields(group) if f.name in arguments})
