"""The keys of a pipeline file that are not a verb's parameters, each stated once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeVar

from annotated_types import Ge, Gt, Le, MinLen

from bigsvd.errors import ParameterError, nearest
from bigsvd.options.running import RunOptions
from bigsvd.verbs.verb import Parameter, parameters_of

G = TypeVar("G")
Command = Annotated[list[str], MinLen(1)]
Ready = Annotated[str | None, "A marker file, such as _SUCCESS, to wait for before reading."]
Limit = float | tuple[float | None, float | None] | dict[Literal["min", "max"], float]


@dataclass(frozen=True)
class Settings:
    output: Annotated[str, "The folder, or s3:// URL, that holds the results."] = ""
    name: Annotated[str, "The owner of the output. Default: this file's name."] = ""
    timezone: Annotated[str, "Where it is today, such as Europe/Oslo."] = "UTC"
    keep: Annotated[int, Ge(2), "How many good generations to keep."] = 14
    ready: Ready = None
    wait: Annotated[str | float, "How long to wait for a ready marker."] = "1h"
    on_success: Annotated[Command | None, "A command's arguments, to run after success."] = None
    on_failure: Annotated[Command | None, "A command's arguments, to run after failure."] = None
    storage_options: Annotated[
        dict[str, Any] | None, "Settings for fsspec, for the output and every input."
    ] = field(default=None, repr=False)


@dataclass(frozen=True)
class StageSettings:
    format: Annotated[
        Literal["zarr", "parquet", "csv", "tsv", "npy", "nc", "png"] | None,
        "The format of a matrix that the stage gives. Default: zarr.",
    ] = None
    expect: Annotated[
        dict[str, Limit] | None, "Limits that the result must meet to be published."
    ] = None
    update: Annotated[bool, "Continue from the published model, with new rows only."] = False
    forget: Annotated[
        Annotated[float, Gt(0), Le(1)] | None, "With update, the weight of rows one day older."
    ] = None
    partition: Annotated[
        Literal["date"] | None, "Also keep each day's result, under <output>/<stage>/date=DAY."
    ] = None
    ready: Ready = None


def by_name(*groups: type) -> dict[str, Parameter]:
    return {parameter.name: parameter for group in groups for parameter in parameters_of(group)}


TOP_KEYS = ["stages", "params", *by_name(Settings, RunOptions)]


def take(group: type[G], given: Mapping[str, Any]) -> G:
    """The dataclass ``group``, from those of ``given`` that are its fields."""
    known = by_name(group)
    return group(**{key: known[key].check(value) for key, value in given.items() if key in known})


def refuse_unknown(given: Mapping[str, Any], valid: list[str], owner: str) -> None:
    for key in given:
        if key not in valid:
            raise ParameterError(f"{owner} has no {key!r}; {nearest(key, valid)}", key)
