"""Turns an annotated function into a verb, with one list of parameters for every interface.

A verb's function takes its own parameters, and any of these:

- ``input: Data`` arrives as a Matrix; the verb also takes every option of ``read``;
- ``model: Fitted`` arrives as a model, though the caller may give its path;
- a dataclass from ``bigsvd.options``, whose fields the caller gives as keywords;
- ``budget: "Budget"``, which is made after the input is opened, and which the caller never gives.

Every verb also takes ``RunOptions``.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property, partial, update_wrapper
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar, get_args

from bigsvd.errors import ParameterError, nearest
from bigsvd.options import options_from
from bigsvd.options.fitting import MAP_PARAMETERS
from bigsvd.options.reading import ReadOptions
from bigsvd.options.running import RunOptions
from bigsvd.verbs.plans import Call, Plan, plan_one_sweep

if TYPE_CHECKING:
    from pydantic import TypeAdapter

    from bigsvd.execution.budget import Budget
    from bigsvd.matrix import Matrix as Data
else:
    Data = Annotated[Any, "The matrix: a path, a URL, or anything else that read takes."]

Fitted = Annotated[Any, "A fitted model, or the path of a saved one."]
REQUIRED = inspect.Parameter.empty
R = TypeVar("R")
_MISSHAPEN = ("missing", "too_short", "too_long", "tuple_type")
"""Faults in a nested value, which a parameter's own description explains better than pydantic."""

__all__ = ["REQUIRED", "Data", "Fitted", "Parameter", "Verb", "verb"]


@dataclass(frozen=True)
class Parameter:
    """One parameter. Its annotation is ``Annotated[type, constraints..., "help text"]``."""

    name: str
    annotation: Any
    default: Any
    group: type | None = None
    """The options dataclass that it is a field of."""

    @property
    def help(self) -> str:
        return next((x for x in get_args(self.annotation)[1:] if isinstance(x, str)), "")

    @property
    def role(self) -> Literal["data", "model", "value"]:
        """Whether it is a matrix to open, a model to load, or a plain value to check."""
        if self.annotation == Data:
            return "data"
        return "model" if self.name in ("model", "imputer") else "value"

    @cached_property
    def adapter(self) -> TypeAdapter[Any]:
        from pydantic import TypeAdapter

        return TypeAdapter(self.annotation)

    def check(self, value: Any) -> Any:
        """Return ``value`` as the annotation's type, or raise an error saying what is allowed."""
        if self.role != "value" or value is self.default:
            return value
        is_map = hasattr(value, "coords") or getattr(value, "ndim", 0) > 1
        if self.name in MAP_PARAMETERS and (is_map or isinstance(value, PathLike)):
            return value
        from pydantic import ValidationError

        if hasattr(value, "__array__") and get_args(self.annotation)[0] is not Any:
            if hasattr(value, "keys") and value.ndim == 1:
                with suppress(ValidationError):  # a Series is a mapping, if one is allowed
                    return self.adapter.validate_python(dict(value.items()))
            value = value.__array__().tolist()
        try:
            checked = self.adapter.validate_python(value)
        except ValidationError as error:
            faults = error.errors()
            if self.help and any(x["type"] in _MISSHAPEN for x in faults):
                raise self._error(value, f"has the wrong form. {self.help}") from None
            wanted = dict.fromkeys(x["msg"].removeprefix("Input should be ") for x in faults)
            raise self._error(value, f"should be {' or '.join(wanted)}") from None
        if isinstance(value, bool) and not isinstance(checked, bool):
            raise self._error(value, "should be a number, not true or false")
        return checked

    def _error(self, value: Any, fault: str) -> ParameterError:
        return ParameterError(f"{self.name}={value!r:.80} {fault}", self.name)


@dataclass(eq=False, repr=False)
class Verb(Generic[R]):
    """A function that Python, the command line and pipelines all call, and the facts they need."""

    function: Callable[..., R]
    plan: Callable[[Call], Plan] = plan_one_sweep
    """Predicts a call's cost without reading any cell, or raises a ``BudgetError``."""
    update: Literal["absorb", "apply"] | None = None
    """What later nights of ``update: true`` do with new rows: absorb them into the first night's
    model, or only apply that model to them. None if the verb cannot be updated."""
    only_opens: bool = False
    """Whether its result is its input, which a pipeline then need not store."""
    needs_gaps: bool = False
    """Whether its input must still have its gaps, and so cannot come from ``impute``."""
    gives_model: bool = False
    """Whether the matrix that it gives has a ``model`` too, which can be saved."""
    reading: type[ReadOptions] = ReadOptions
    """The class of the options that open its input."""

    def __post_init__(self) -> None:
        update_wrapper(self, self.function)
        self.name = self.function.__name__
        self.summary = (self.__doc__ or "").partition("\n")[0]
        signature = inspect.signature(self.function)
        self.gives = str(signature.return_annotation)
        """The name of its result's type, such as Matrix or Decomposition."""
        declared = dict(signature.parameters)
        self._takes_budget = declared.pop("budget", None) is not None
        self._declared = [Parameter(p.name, p.annotation, p.default) for p in declared.values()]
        self.data_parameter = next((p.name for p in self._declared if p.role == "data"), None)
        groups = [p.annotation for p in self._declared if is_dataclass(p.annotation)]
        groups += [ReadOptions, RunOptions] if self.data_parameter else [RunOptions]
        own = [p for p in self._declared if not is_dataclass(p.annotation)]
        shared = [p for group in groups for p in parameters_of(group)]
        self.parameters = {p.name: p for p in (*own, *shared)}
        """What a caller may give: the function's own parameters, then the fields of its groups."""
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(p.name, kind, default=p.default) for p in self.parameters.values()]
        )

    def __repr__(self) -> str:
        return f"<verb bigsvd.{self.name}>"

    def __reduce__(self) -> str:
        """Pickle the verb by its name in its module, as a function is pickled."""
        return self.name

    def __call__(self, *args: Any, **kwargs: Any) -> R:
        positional = self.__signature__.bind_partial(*args).arguments
        if name := next((x for x in positional if x in kwargs), None):
            raise ParameterError(f"{self.name} got {name!r} both by position and by name", name)
        with self.opening(self.check(positional | kwargs)) as opened:
            return self.call(opened)

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return ``arguments`` validated and converted, without reading anything."""
        for name in arguments:
            if name not in self.parameters:
                hint = nearest(name, self.parameters)
                raise ParameterError(f"{self.name} has no parameter {name!r}; {hint}", name)
        for parameter in self.parameters.values():
            if parameter.default is REQUIRED and parameter.name not in arguments:
                raise ParameterError(f"{self.name} needs {parameter.name!r}", parameter.name)
        checked = {name: self.parameters[name].check(value) for name, value in arguments.items()}
        for group in {p.group for p in self.parameters.values() if p.group}:
            options_from(group, checked)  # a group checks its fields against each other
        return checked

    @contextmanager
    def opening(self, checked: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Apply the ``RunOptions``, and yield the function's arguments with the inputs opened."""
        from bigsvd.execution.context import using

        with using(options_from(RunOptions, checked), storage=checked.get("storage_options")):
            opened: dict[str, Any] = {}
            for p in sorted(self._declared, key=lambda p: p.role == "data"):
                opened[p.name] = _argument(p, checked, self.reading, opened.get("model"))
            yield opened

    def call(self, opened: Mapping[str, Any], budget: Budget | None = None) -> R:
        """Call the function. A caller gives a ``budget`` to leave room for storing the result."""
        from bigsvd.execution.context import budget_for

        if self._takes_budget:
            return self.function(**opened, budget=budget or budget_for())
        return self.function(**opened)


def verb(**facts: Any) -> Callable[[Callable[..., R]], Verb[R]]:
    """Return a decorator that makes a ``Verb`` with these fields."""
    return partial(Verb, **facts)


def parameters_of(group: Any) -> list[Parameter]:
    """Return the fields of an options dataclass as parameters."""
    return [Parameter(f.name, f.type, f.default, group) for f in fields(group)]


def _argument(
    parameter: Parameter, checked: Mapping[str, Any], reading: type[ReadOptions], model: Any
) -> Any:
    """Return what the function gets: options gathered, a matrix opened, or a model loaded."""
    if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
        return options_from(parameter.annotation, checked)
    value = checked.get(parameter.name, parameter.default)
    if parameter.role == "data" and value is not None:
        from bigsvd.matrix.matrix import as_matrix_for

        return as_matrix_for(model, value, options_from(reading, checked))
    if parameter.role == "model" and isinstance(value, str | PathLike):
        from bigsvd.verbs.loading import load

        return load(value, checked.get("storage_options"))
    return value
