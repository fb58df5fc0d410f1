"""Says where each day's results are kept in an output, and reads them back."""

import io
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from bigsvd.blocks.source import Array
from bigsvd.blocks.widen import Paired
from bigsvd.errors import InputError, remedied
from bigsvd.io.inputs import natural_order
from bigsvd.matrix import Matrix, as_matrix
from bigsvd.options.reading import ReadOptions
from bigsvd.verbs.loading import load
from bigsvd.workflow.inputs.files import joined
from bigsvd.workflow.output.store import Store
from bigsvd.workflow.records import Result
from bigsvd.workflow.spec.pipeline import Pipeline
from bigsvd.workflow.spec.stage import Stage

HIDDEN = ".days"
"""The folder for what bigsvd keeps of each day for its own use."""
KEYS = f"{HIDDEN}/.keys"


def folder_of(stage: Stage, name: str) -> str | None:
    """Return the folder whose days keep the file ``name`` of a stage's result, or None.

    Each kind of matrix has a folder of its own, so that ``read`` can join its days.
    """
    _, *middle, ending = name.strip(".").removesuffix(".bigsvd").split(".")
    kind = middle[0] if middle else ""
    if kind == "axes" or not (stage.settings.partition or (stage.keeps_rows and kind != "model")):
        return None
    beside = kind in ("", "outliers") or (kind == "model" and not stage.keeps_rows)
    folder, settings = stage.name if beside else f"{stage.name}.{kind}", stage.settings
    # Beside a copy in another format, read would take the rows twice.
    has_copy = settings.format not in (None, "zarr") and kind in ("", *(settings.also or ()))
    return f"{HIDDEN}/{folder}" if stage.keeps_rows and ending == "zarr" and has_copy else folder


def sums_folder(stage: Stage) -> str:
    return f"{HIDDEN}/{stage.name}.sums"


class KeptDays:
    """Reads the partitions of an output. They agree with ``latest`` while the lock is held."""

    def __init__(self, store: Store, pipeline: Pipeline) -> None:
        self.store, reader = store, pipeline.incremental_stage
        stages = (x for x in pipeline.stages.values() if x.keeps_rows and reader)
        self.keeper = next((x for x in stages if pipeline.data_source(x) is reader), None)
        """The imputer whose kept rows, without their fills, are the rows of the input."""
        if reader and not reader.function.only_opens:
            self.keeper = reader if reader.keeps_rows else None
        self._days: dict[str, set[str]] = {}

    def has(self, stage: Stage, day: date) -> bool:
        """Return whether a day has the stage's matrix, and an imputer's mask and std."""
        kinds = ("", "mask", "std") if stage.keeps_rows else ("",)
        return all(self._folders(stage, day, kind) for kind in kinds)

    def matrix(self, stage: Stage, day: date, kind: str = "") -> Matrix:
        """Return a day's matrix; or with ``kind``, its mask or its std."""
        ending = f".{kind}.zarr" if kind else ".zarr"
        for folder in self._folders(stage, day, kind):
            if keys := self._files(folder, day, ending):
                return joined([open_stored(self.store, key) for key in keys])
        url = self.store.url_of(stage.name + ending.removesuffix(".zarr"))
        raise InputError(f"{url}/date={day} has lost its zarr store; restore or remove that folder")

    def unfilled(self, stage: Stage, day: date) -> Matrix:
        """Return a day's rows as an imputer got them, with their gaps."""
        filled, mask = self.matrix(stage, day).data, self.matrix(stage, day, "mask")
        source = Paired(filled.source, mask.data.source, _without_fills)
        if not (categories := mask.attrs.get("categories")):
            return Matrix(replace(filled, source=source))
        from bigsvd.imputation.categories.keeping import as_table

        return Matrix(as_table(replace(filled, source=source, rows=mask.data.rows), categories))

    def has_rows(self, day: date) -> bool:
        return self.keeper is not None and self.has(self.keeper, day)

    def rows(self, day: date) -> Matrix:
        assert self.keeper is not None
        return self.unfilled(self.keeper, day)

    def keys(self, day: date) -> Array:
        """Return the keys of a day's dated rows."""
        found = [np.load(io.BytesIO(x)) for x in self.contents(KEYS, day, ".npy")]
        return np.concatenate([np.empty(0, np.uint64), *found])

    def contents(self, folder: str, day: date, ending: str) -> Iterator[bytes]:
        """Yield the small files that a day has in ``folder``: one for each run that added to it."""
        return filter(None, map(self.store.read, self._files(folder, day, ending)))

    def _folders(self, stage: Stage, day: date, kind: str) -> list[str]:
        """Return the folders that have this day. A change of ``format`` leaves some in each."""
        if (own := folder_of(stage, ".".join(filter(None, [stage.name, kind, "zarr"])))) is None:
            return []
        visible = own.removeprefix(f"{HIDDEN}/")
        folders = dict.fromkeys([own, visible, f"{HIDDEN}/{visible}"])
        for folder in folders.keys() - self._days.keys():
            self._days[folder] = set(self.store.names(folder))
        return [folder for folder in folders if f"date={day}" in self._days[folder]]

    def _files(self, folder: str, day: date, ending: str) -> list[str]:
        """Return the keys of a day's files with this ending, in the order that they came."""
        top = f"{folder}/date={day}"
        stems = (x.partition(".") for x in self.store.names(top))
        found = [stem for stem, dot, rest in stems if stem and dot + rest == ending]
        return [f"{top}/{stem}{ending}" for stem in sorted(found, key=natural_order)]


def open_stored(store: Store, key: str) -> Matrix:
    return as_matrix(store.url_of(key), ReadOptions(storage_options=store.options))


def stored_model(store: Store, stage: str, result: Result, axes: bool = False) -> Any:
    """Load the model in a stage's result; with ``axes``, that of its first fit or last refit."""
    endings = [".axes.zarr"] * axes + [".model.zarr"] + [".zarr"] * (result.kind != "Matrix")
    if (name := next((stage + x for x in endings if stage + x in result.files), None)) is None:
        raise InputError(f"{stage} gave a {result.kind}, not a model")
    return load(store.url_of(result.files[name]), store.options)


def model_to_continue(store: Store, stage: str, published: Result, axes: bool = False) -> Any:
    """Load the model that an ``update`` stage goes on from. A refit can do without it."""
    try:
        return stored_model(store, stage, published, axes)
    except InputError as error:
        raise remedied(InputError(f"{error}; restore it, or use --refit"), "--refit") from None


def _without_fills(filled: Array, mask: Array) -> Array:
    return np.where(mask == 1, np.nan, filled)
