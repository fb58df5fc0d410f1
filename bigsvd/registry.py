"""A table of interchangeable classes, such as imputers, to which other packages can add."""

from pkgutil import resolve_name
from typing import Generic, TypeVar, cast

from bigsvd.errors import ParameterError, nearest

T = TypeVar("T")


class Registry(Generic[T]):
    """Finds a class by the name that users give it. A module is imported only when it is needed.

    ``built_in`` maps each name to ``"module:Class"``. Another package adds a name with one line
    under ``[project.entry-points."<group>"]`` in its ``pyproject.toml``.
    """

    def __init__(self, group: str, parameter: str, built_in: dict[str, str]) -> None:
        self.group, self.parameter, self.built_in = group, parameter, built_in

    def __getitem__(self, name: str) -> type[T]:
        known = self.built_in
        if name not in known:
            from importlib.metadata import entry_points

            known = {x.name: x.value for x in entry_points(group=self.group)} | known
        if name not in known:
            message = f"{self.parameter}={name!r} is unknown; {nearest(name, known)}"
            raise ParameterError(message, self.parameter)
        return cast(type[T], resolve_name(known[name]))
