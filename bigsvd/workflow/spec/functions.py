"""Loads a user's own function as a stage, checks its arguments and hashes its code."""

import ast
import inspect
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from typing import Any, ClassVar

from bigsvd.errors import ParameterError, nearest
from bigsvd.verbs.verb import Parameter

_imported: dict[str, tuple[Path, bytes]] = {}
"""The source from which each module was last imported, to notice an edit while Python runs."""


class UserFunction:
    """A user's ``module:function``, with the attributes that a pipeline asks of a ``Verb``."""

    parameters: ClassVar[dict[str, Parameter]] = {}
    gives = update = data_parameter = None
    only_opens = needs_gaps = gives_model = False

    def __init__(self, use: str, folder: Path) -> None:
        """Import it, from the pipeline file's ``folder`` or from an installed package."""
        module_name, _, name = use.partition(":")
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
        invalidate_caches()
        try:
            files = _sources(module_name, folder)
            _forget_if_edited(files)
            module = import_module(module_name)
        except Exception as error:
            raise ParameterError(f"cannot import {module_name}: {error}", "use") from None
        if not callable(function := getattr(module, name, None)):
            hint = nearest(name, [key for key, x in vars(module).items() if inspect.isfunction(x)])
            raise ParameterError(f"{module_name} has no function {name!r}; {hint}", "use")
        self.function, self.signature = function, inspect.signature(function)
        if _file_of(module_name, folder):
            from cloudpickle import register_pickle_by_value

            register_pickle_by_value(module)  # a cluster's workers do not have this file
        trees = {key: ast.parse(file.read_bytes()) for key, file in files.items()}
        if module_name in trees:
            trees[module_name] = _reachable(trees[module_name], name)
        code = "".join(ast.unparse(trees[key]) for key in sorted(trees))
        self.code = sha256(code.encode()).hexdigest()
        """A hash of the code that it can reach, without comments."""

    def role(self, name: str) -> str | None:
        """Return "data", "model" or "file" if the parameter ``name`` is an input, and else None."""
        declared = self.signature.parameters.get(name)
        types = re.findall(r"\w+", str(declared and declared.annotation))
        if name == "input" or "Matrix" in types:
            return "data"
        return "model" if name == "model" else "file" if "Path" in types else None

    def check(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        declared = self.signature.parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in declared.values())
        for name in arguments:
            if name not in (*declared, "input") and not takes_any:
                hint = nearest(name, declared)
                raise ParameterError(f"the function has no parameter {name!r}; {hint}", name)
        try:
            self._bound(arguments)
        except TypeError as error:
            raise ParameterError(f"the function cannot be called: {error}") from None
        return dict(arguments)

    def __call__(self, **arguments: Any) -> Any:
        bound = self._bound(arguments)
        return self.function(*bound.args, **bound.kwargs)

    def _bound(self, arguments: Mapping[str, Any]) -> inspect.BoundArguments:
        """Bind ``input`` to the first parameter, unless the function has one of that name."""
        named = dict(arguments)
        first = "input" in named and "input" not in self.signature.parameters
        return self.signature.bind(*([named.pop("input")] if first else []), **named)


def _sources(name: str, folder: Path) -> dict[str, Path]:
    """Return the file of the module ``name``, and of each that it imports from the same tree."""
    root, top = folder, name.partition(".")[0]
    if _file_of(name, folder) is None:
        spec = find_spec(top)
        paths = spec and (spec.submodule_search_locations or [spec.origin or ""])
        root = Path(next(iter(paths))).parent if paths else folder
    found: dict[str, Path] = {}
    wanted = [name]
    while wanted:
        module = wanted.pop()
        ours = root == folder or module.partition(".")[0] == top
        if module not in found and ours and (file := _file_of(module, root)):
            found[module] = file
            wanted += [module.rpartition(".")[0] or module, *_imports(file, root)]
    return found


def _file_of(module: str, root: Path) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((x for x in (stem / "__init__.py", Path(f"{stem}.py")) if x.is_file()), None)


def _imports(file: Path, root: Path) -> list[str]:
    """Return the full name of everything that ``file`` imports, whether a module or not."""
    names = []
    for node in ast.walk(ast.parse(file.read_bytes(), file.name)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(root).parts[: -node.level] if node.level else ()
            base = [*package, *filter(None, [node.module])]
            names += [".".join(base), *(".".join([*base, alias.name]) for alias in node.names)]
    return list(filter(None, names))


def _forget_if_edited(files: Mapping[str, Path]) -> None:
    """Make the next import read these modules again, if any has changed since the last."""
    now = {module: (file, file.read_bytes()) for module, file in files.items()}
    edited = any(_imported.get(module, source) != source for module, source in now.items())
    for module, file in files.items():
        if edited:
            sys.modules.pop(module, None)
        if module not in sys.modules:
            # Python trusts its bytecode if an edit kept the file's size and second.
            with suppress(OSError):
                Path(cache_from_source(str(file))).unlink()
    _imported.update(now)


def _reachable(tree: ast.Module, name: str) -> ast.Module:
    """Return the module without the functions that ``name`` has no way of calling."""
    spare = [x for x in tree.body if isinstance(x, ast.FunctionDef) and not x.decorator_list]
    spare = [x for x in spare if x.name != name]
    while True:
        kept = ast.Module([x for x in tree.body if x not in spare], [])
        used = {x.id for x in ast.walk(kept) if isinstance(x, ast.Name)}
        if not any(x.name in used for x in spare):
            return kept
        spare = [x for x in spare if x.name not in used]
