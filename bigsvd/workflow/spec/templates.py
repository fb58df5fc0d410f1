"""Fills in ``{param}``, ``{date}`` and ``${VARIABLE}``, and keeps the variables' values secret."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from bigsvd.errors import BigSVDError, ParameterError, nearest
from bigsvd.options.reading import listed
from bigsvd.workflow.spec.document import Document, Keys

_PLACEHOLDER = re.compile(
    r"""  \$(?P<escaped>\$\{\w+\}) | \{(?P<doubled>\{[^{}]*\})\}
        | \$\{(?P<variable>\w+)\}
        | \{\s*date\s*(?P<offset>[+-]\s*\d{1,5})?\s*(?::(?P<format>[^{}]+))?\}
        | \{\s*(?P<param>[A-Za-z_][\w+-]*)\s*\}""",
    re.VERBOSE,
)
_CREDENTIAL = re.compile(r"(^|_)(key|secret|token|password)($|_)", re.IGNORECASE)
_IN_URL = re.compile(r"(?<=://)[^/\s@]*:[^/\s@]*@|(?<=[?&])[\w-]+=[^\s'\"]+")
_ANOTHER_DAY = date(1111, 11, 11)
SHORTEST_SECRET = 4
"""Shorter values are not masked, since they occur by chance in any text."""


@dataclass(frozen=True)
class Secrets:
    """Values that must not reach a log or a record, and what to show in their place."""

    masks: dict[str, str] = field(default_factory=dict, repr=False)

    def add_credentials(self, options: Any, key: str = "") -> None:
        """Add the keys and tokens that someone typed straight into ``storage_options``."""
        if isinstance(options, Mapping):
            for name, value in options.items():
                self.add_credentials(value, name)
        elif isinstance(options, str) and _CREDENTIAL.search(key) and "${" not in options:
            self.masks.setdefault(options, "***")

    @contextmanager
    def masking(self) -> Iterator[None]:
        """Mask the secrets in the message of a ``BigSVDError`` that is raised inside."""
        try:
            yield
        except BigSVDError as error:
            if (hidden := self.hide(str(error))) == str(error):
                raise
            kind = next(x for x in type(error).__mro__ if "exit_code" in vars(x))
            raise kind(hidden) from None

    def hide(self, value: Any) -> Any:
        """Return ``value`` with every secret masked, at any depth of lists and mappings."""
        if isinstance(value, Mapping):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide(item) for item in value]
        if not isinstance(value, str):
            return value
        for secret in sorted(self.masks, key=len, reverse=True):
            if len(secret) >= SHORTEST_SECRET:
                value = value.replace(secret, self.masks[secret])
        return _IN_URL.sub("***", value) if "://" in value else value


@dataclass(frozen=True)
class PathPattern:
    """A path or a glob from a pipeline file, made absolute."""

    pattern: str
    base: Path | None
    """The folder that it was written relative to, if it was."""
    fixed: str
    """The start of the pattern that is the same on every day."""

    @property
    def dated(self) -> bool:
        return self.fixed != self.pattern

    @property
    def root(self) -> str:
        """The deepest folder that holds every match on every day."""
        return re.split(r"[*?\[]", self.fixed)[0].rpartition("/")[0]

    def may_overlap(self, folder: str) -> bool:
        """Return whether a match could be inside ``folder``, or hold it."""
        own, other = (Path(x) if "://" in x else Path(x).resolve() for x in (self.pattern, folder))
        for part, name in zip(own.parts, other.parts, strict=False):
            if part == "**":
                return True
            if part != name and not Path(name).match(part):
                return False
        return True


@dataclass(frozen=True)
class Template:
    """Fills in the placeholders of a document, whose file is in ``folder``, for one day."""

    document: Document
    folder: Path
    day: date
    secrets: Secrets
    params: Mapping[str, Any] = field(default_factory=dict)
    reveal: bool = True
    """Whether to fill in environment variables, or leave them as they are for a record."""

    def fill(self, value: Any, keys: Keys) -> Any:
        """Return ``value``, which is at ``keys`` in the document, with its placeholders filled."""
        if isinstance(value, Mapping):
            return {key: self.fill(item, (*keys, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, (*keys, i)) for i, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        with self.document.errors_under(*keys):
            whole = _PLACEHOLDER.fullmatch(value)
            if whole and whole["param"]:  # it keeps its type
                return self._param(whole["param"])
            return _PLACEHOLDER.sub(self._text, value)

    def path(self, keys: Keys, index: int = 0) -> PathPattern:
        """Return the path at ``keys``, or the one at ``index`` if there is a list of them.

        A relative path starts at the file's folder, or at the current one if ``--set`` gave it.
        """
        raw = reduce(getitem, keys, self.document.value)
        text = listed(self.fill(raw, keys))[index]
        other = listed(replace(self, day=_ANOTHER_DAY).fill(raw, keys))[index]
        param = leading_param(raw[index] if isinstance(raw, list) else raw) or ""
        was_set = self.document.is_overridden(*keys) or self.document.is_overridden("params", param)
        folder = Path.cwd() if was_set else self.folder
        pattern = _absolute(text, folder)
        relative = not (was_set or "://" in text or text.startswith(("/", "~")))
        fixed = os.path.commonprefix([pattern, _absolute(other, folder)])  # noqa: RUF071
        return PathPattern(pattern, self.folder if relative else None, fixed)

    def _param(self, name: str) -> Any:
        if name not in self.params:
            hint = nearest(name, ["date", *self.params])
            raise ParameterError(f"{{{name}}} is not in params; {hint}")
        return replace(self, params={}).fill(self.params[name], ("params", name))

    def _text(self, match: re.Match[str]) -> str:
        if literal := match["escaped"] or match["doubled"]:
            return literal
        if name := match["variable"]:
            return self._variable(name) if self.reveal else match[0]
        if name := match["param"]:
            value = self._param(name)
            if value is None or isinstance(value, list | dict):
                raise ParameterError(f"{{{name}}} needs one value here; use --set {name}=VALUE")
            spelled = self.document.spellings.get(("params", name), str(value))
            return value if isinstance(value, str) else spelled
        day = self.day + timedelta(int((match["offset"] or "0").replace(" ", "")))
        return day.strftime(match["format"]) if match["format"] else day.isoformat()

    def _variable(self, name: str) -> str:
        if not (value := os.environ.get(name)):
            raise ParameterError(f"the environment variable {name} is not set, or is empty")
        self.secrets.masks[value] = f"${{{name}}}"
        return value


def leading_param(value: Any) -> str | None:
    """Return the name of the ``{param}`` that a text starts with, if any."""
    match = _PLACEHOLDER.match(value) if isinstance(value, str) else None
    return match["param"] if match else None


def _absolute(path: str, folder: Path) -> str:
    if "://" in path and not path.startswith("file://"):
        return path.rstrip("/")
    return os.path.normpath(folder / Path(path.removeprefix("file://")).expanduser())
