"""Saves a verb's result, and prints it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bigsvd.cli.terminal import say, say_json
from bigsvd.errors import InputError
from bigsvd.io.inputs import expand
from bigsvd.io.paths import DataPath
from bigsvd.io.target import check_output
from bigsvd.io.writing import check_format
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.matrix.description import Info, columns_used, describe
from bigsvd.options.reading import ReadOptions
from bigsvd.verbs.verb import Verb

_PREVIEW = ReadOptions(where="0:10", columns="0:8")
_SUFFIXES = {"Decomposition": ".zarr", "Imputer": ".zarr", "Compressed": ".zarr", "Report": ".html"}


@dataclass(frozen=True)
class Destinations:
    output: str | None
    model: str | None
    overwrite: bool
    storage_options: Mapping[str, Any] | None

    @property
    def paths(self) -> list[str]:
        return [path for path in (self.output, self.model) if path is not None]

    def check(self, verb: Verb[Any], inputs: list[str], model: str | None) -> None:
        """Refuse now what could not be saved, or would destroy an input, after hours of work."""
        if not self.paths:
            return
        for path, what in ((self.output, verb.gives), (self.model, "Imputer")):
            if path is not None:
                self._check_name(path, what)
                check_output(path, self.overwrite, self.storage_options)
        precious = expand(inputs, self.storage_options) if inputs else []
        if model is not None and verb.gives != "Decomposition":
            precious.append(model)
        for path in self.paths:
            if clash := next((x for x in precious if self._overlap(path, x)), None):
                names = self._place(path).name, self._place(clash).name
                raise InputError("writing {} would destroy {}; choose another path".format(*names))
            precious.append(path)

    def save(self, result: Any) -> None:
        storage = self.storage_options
        if self.model is not None:
            result.model.save(self.model, storage)
        if self.output is not None and hasattr(result, "save"):
            result.save(self.output, storage)
        elif self.output is not None:
            whole = getattr(result, "filled", result)
            whole.write(self.output, overwrite=self.overwrite, storage_options=storage)

    def _check_name(self, path: str, kind: str) -> None:
        place = self._place(path)
        if kind not in _SUFFIXES:
            check_format(path)
        elif not place.basename.lower().endswith(suffix := _SUFFIXES[kind]):
            raise InputError(f"the {kind.lower()} is saved as {suffix}; end {place.name} in that")

    def _place(self, path: str) -> DataPath:
        return DataPath.at(path, self.storage_options)

    def _overlap(self, *paths: str) -> bool:
        a, b = (
            Path(x.fs_path).resolve() if x.local else Path(x.fs_path)
            for x in map(self._place, paths)
        )
        return a.is_relative_to(b) or b.is_relative_to(a)


def show(result: Any, matrix: Matrix | None, destinations: Destinations, as_json: bool) -> None:
    read = None if matrix is None or isinstance(result, Info) else describe(matrix.data)
    saved = [DataPath.at(path, destinations.storage_options).name for path in destinations.paths]
    if as_json:
        used = read and {"shape": read.shape, "columns": read.columns, "labels": read.labels}
        say_json({**_summary(result), "input": used, "saved": saved})
        return
    text = repr(result)
    for line in (
        columns_used(matrix.data.columns, read.labels) if read and matrix is not None else ()
    ):
        if line not in text:  # A model says this itself.
            say(line)
    say(text)
    if isinstance(result, Matrix) and not saved and all(result.shape):
        say(as_matrix(result, _PREVIEW).to_pandas().to_string())
    for name in saved:
        say(f"saved {name}")
    if not saved and not isinstance(result, Info):
        say("nothing was saved; add -o PATH to keep it", err=True)


def _summary(result: Any) -> dict[str, Any]:
    if isinstance(result, Matrix):
        return {"shape": result.shape, "dtype": str(result.dtype), **result.attrs}
    return dict(result.summary())
