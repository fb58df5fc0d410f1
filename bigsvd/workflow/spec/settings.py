"""The keys of pipeline files and config files that are not a verb's parameters."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from annotated_types import Ge, Gt, Le, MinLen

from bigsvd.errors import ParameterError, nearest
from bigsvd.execution.resources import parse_memory
from bigsvd.options.cluster import ComputeConfig
from bigsvd.options.writing import DType, Vector, WriteOptions
from bigsvd.verbs.verb import Parameter, parameters_of
from bigsvd.workflow.spec.document import read_document
from bigsvd.workflow.spec.templates import Secrets, Template

G = TypeVar("G")
Command = Annotated[list[str], MinLen(1)]
Ready = Annotated[str | None, "A marker file, such as _SUCCESS, to wait for before reading."]
Limit = float | tuple[float | None, float | None] | dict[Literal["min", "max"], float]


@dataclass(frozen=True)
class Settings:
    """The top-level keys of a pipeline file, other than its stages, params and run options."""

    output: Annotated[str, "The folder, or s3:// URL, that holds the results."] = ""
    name: Annotated[str, "The owner of the output. Default: this file's name."] = ""
    timezone: Annotated[str, "Where it is today, such as Europe/Oslo."] = "UTC"
    keep: Annotated[int, Ge(2), "How many good generations to keep."] = 14
    ready: Ready = None
    wait: Annotated[str | float, "How long to wait for a ready marker."] = "1h"
    checks: Annotated[
        bool | Literal["warn"] | dict[Literal["stop", "warn", "skip"], list[str]],
        "Judge each night's sensors and its number of rows, by limits learnt from earlier days.",
    ] = False
    metrics: Annotated[
        Path | None, "A local file for Prometheus metrics. Default: metrics.prom in the output."
    ] = None
    on_success: Annotated[Command | None, "A command's arguments, to run after success."] = None
    on_failure: Annotated[Command | None, "A command's arguments, to run after failure."] = None
    storage_options: Annotated[
        dict[str, Any] | None, "Settings for fsspec, for the output and every input."
    ] = field(default=None, repr=False)


@dataclass(frozen=True)
class StageSettings:
    """The keys that any stage may have, beside the parameters of its verb."""

    format: Annotated[
        Literal["zarr", "parquet", "feather", "csv", "tsv", "npy", "nc", "h5ad", "png"] | None,
        "The format of a matrix that the stage gives. Default: zarr.",
    ] = None
    dtype: DType = None
    vector: Vector = None
    expect: Annotated[
        dict[str, Limit] | None, "Limits that the result must meet to be published."
    ] = None
    warn: Annotated[
        dict[str, Limit] | None, "Limits like those of expect, which only give a warning."
    ] = None
    update: Annotated[bool, "Continue from the published model, with new rows only."] = False
    forget: Annotated[
        Annotated[float, Gt(0), Le(1)] | None, "With update, the weight of rows one day older."
    ] = None
    window: Annotated[
        Annotated[int, Ge(1), Le(36_600)] | None, "With update, how many of the last days count."
    ] = None
    partition: Annotated[
        Literal["date"] | None, "Also keep each day's result, under <output>/<stage>/date=DAY."
    ] = None
    ready: Ready = None
    also: Annotated[
        list[Literal["std", "mask"]] | None, "What an impute stage stores beside the filled matrix."
    ] = None
    draws: Annotated[int, Ge(0), "How many random draws of the gaps an impute stage stores."] = 0

    @property
    def form(self) -> WriteOptions:
        return WriteOptions(self.dtype, self.vector)

    @property
    def further_files(self) -> dict[str, tuple[Literal["std", "mask", "draw"], int]]:
        """For the end of the name of each file from ``also`` and ``draws``: its kind and seed."""
        ending = self.format or "zarr"
        draws = {f".draw{seed}.{ending}": ("draw", seed) for seed in range(self.draws)}
        return {f".{kind}.{ending}": (kind, 0) for kind in self.also or ()} | draws  # type: ignore[return-value]


def load_config(path: str | os.PathLike[str], secrets: Secrets | None = None) -> ComputeConfig:
    """Read a file that says where to compute. Its credentials are added to ``secrets``."""
    document, secrets = read_document(Path(path)), secrets or Secrets()
    folder = Path(path).absolute().parent
    given = Template(document, folder, date.today(), secrets).fill(document.value or {}, ())
    if not isinstance(given, dict):
        raise document.error((), "a config is a mapping, with keys such as memory and workers")
    with document.errors_under():
        refuse_unknown(given, list(fields_of(ComputeConfig)), "a config")
        config = build(ComputeConfig, given, folder)
    secrets.add_credentials(config.arguments)
    return config


def fields_of(*groups: type) -> dict[str, Parameter]:
    """Return the fields of these dataclasses, by name."""
    return {parameter.name: parameter for group in groups for parameter in parameters_of(group)}


def build(group: type[G], given: Mapping[str, Any], folder: Path) -> G:
    """Return the dataclass ``group``, from those of ``given`` that are its fields, checked.

    A relative ``Path`` among them, such as ``scratch``, starts at ``folder``.
    """
    known = fields_of(group)
    values = {key: known[key].check(value) for key, value in given.items() if key in known}
    if values.get("memory") is not None:
        parse_memory(values["memory"])
    paths = {key: folder / x.expanduser() for key, x in values.items() if isinstance(x, Path)}
    return group(**values | paths)


def refuse_unknown(given: Mapping[str, Any], valid: list[str], owner: str) -> None:
    for key in given:
        if key not in valid:
            raise ParameterError(f"{owner} has no {key!r}; {nearest(key, valid)}", key)
