"""Telling whether a class or an estimator in memory is still the one that was trained.

A class from a notebook has no file, so its hash is taken from what it is made of: its bytecode and attributes, and the
user's functions, classes and values that those name.
"""

import ast
import dataclasses
import inspect
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from featurestore.fingerprints import read_code
from featurestore.hashing import hash_bytes, hash_values

# Python and torch keep these on a class; none of them says what the class does.
BOOKKEEPING = re.compile(
    r"__(module|doc|dict|weakref|qualname|firstlineno|static_attributes|annotations|slotnames)__|_abc_impl"
)


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own: the running script or notebook, or a file outside any installed package."""
    if module is None or module.__name__.partition(".")[0] in ("featurestore", *sys.stdlib_module_names - {"__main__"}):
        return False
    file = getattr(module, "__file__", None)
    if module.__name__ == "__main__" or file is None:
        return module.__name__ == "__main__"
    installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not installed and not Path(file).is_relative_to(sysconfig.get_path("stdlib"))


class Fingerprint:
    """A hash of an object and of all the user's code and values that it refers to.

    Parameters
    ----------
    value : object
        A class, or an estimator.
    contents : bool
        Whether the contents of lists and sets, and of global dictionaries, count. Running code often fills those.

    Attributes
    ----------
    hash : str
    libraries : dict of str to str
        The version of each installed package that it refers to. These are not part of the hash.
    """

    def __init__(self, value: object, *, contents: bool = True) -> None:
        self._contents, self._seen, self._packages = contents, set[int](), set[str]()
        self.hash = hash_values(self._describe(value))
        self.libraries: dict[str, str] = {}
        for package in sorted(self._packages - {"featurestore", *sys.stdlib_module_names}):
            with suppress(metadata.PackageNotFoundError, ValueError):
                self.libraries[package] = metadata.version(package)

    def _describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str | bytes):
            return repr(value)
        if isinstance(value, ModuleType):
            self._packages.add(value.__name__.partition(".")[0])
            has_file = is_users(value) and value.__name__ != "__main__"
            return sorted(read_code(str(value.__file__)).files.values()) if has_file else value.__name__
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if isinstance(value, list | set) and not self._contents:
            return type(value).__name__
        if isinstance(value, Mapping):
            return [(str(key), self._describe(item)) for key, item in value.items()]
        if isinstance(value, list | tuple | set | frozenset):
            items = list(map(self._describe, value))
            return sorted(items, key=str) if isinstance(value, set | frozenset) else items
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, value.co_varnames, self._describe(value.co_consts)]
        return self._instance(value)

    def _definition(self, value: Any) -> Any:
        module = sys.modules.get(value.__module__)
        if module is not None and not is_users(module):
            self._packages.add(value.__module__.partition(".")[0])
            wrapped = getattr(value, "__wrapped__", None)
            return (
                self._describe(wrapped) if isinstance(wrapped, FunctionType) else f"{value.__module__}.{value.__name__}"
            )
        if id(value) in self._seen:
            return value.__name__
        self._seen.add(id(value))
        if isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if not BOOKKEEPING.fullmatch(name)}
            return [value.__name__, self._describe(value.__bases__), self._describe(members)]
        named = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
        named = {name: item for name, item in sorted(named.items()) if self._contents or not isinstance(item, dict)}
        cells = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The cell is still empty.
                cells.append(cell.cell_contents)
        return self._describe((value.__code__, value.__defaults__, value.__kwdefaults__, tuple(cells), named))

    def _instance(self, value: Any) -> Any:
        if id(value) in self._seen:
            return type(value).__name__
        if isinstance(value, pd.DataFrame | pd.Series | pd.Index):
            state: Any = hash_bytes(pd.util.hash_pandas_object(value).to_numpy().tobytes())
        elif isinstance(value, np.ndarray) or hasattr(value, "detach"):
            array = value if isinstance(value, np.ndarray) else value.detach().cpu().double().numpy()
            state = repr(array.tolist()) if array.dtype == object else [array.shape, hash_bytes(array.tobytes())]
        elif hasattr(value, "get_params"):
            state = self._describe(value.get_params(deep=False))
        elif dataclasses.is_dataclass(value):
            state = self._describe({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
        elif inner := getattr(value, "__wrapped__", None) or getattr(value, "fget", None):
            state = self._describe(inner)
        elif is_users(sys.modules.get(type(value).__module__)) or hasattr(value, "named_parameters"):
            self._seen.add(id(value))
            state = self._describe(getattr(value, "__dict__", {}))
        else:
            state = re.sub(r" at 0x[0-9a-f]+", "", repr(value))
        return [self._describe(type(value)), state]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def source_file(kind: type) -> Path | None:
    """The file that defines a class at its top level, if there is one."""
    with suppress(TypeError, OSError):
        path = Path(inspect.getfile(kind)).resolve()
        if path.is_file() and path.suffix == ".py" and kind.__qualname__ == kind.__name__:
            return path
    return None


def class_source(file: Path, name: str) -> str:
    """The statements of a script that a class needs: its definition, and the imports and definitions behind it.

    Running these makes the class again, and does not build or train as the rest of the script would.
    """
    body = ast.parse(file.read_text("utf-8-sig")).body
    wanted, kept = {name}, set()
    while reached := [node for node in body if node not in kept and _binds(node) & wanted]:
        kept.update(reached)
        wanted |= {part.id for node in reached for part in ast.walk(node) if isinstance(part, ast.Name)}
    futures = [node for node in body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    return "\n".join(ast.unparse(node) for node in body if node in kept or node in futures) + "\n"


def _binds(node: ast.stmt) -> set[str]:
    """The names that a statement defines, if it is an import, a definition, or an assignment that builds nothing."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    parts = list(ast.walk(node))
    calls = {ast.unparse(part.func).rpartition(".")[2] for part in parts if isinstance(part, ast.Call)}
    if not isinstance(node, ast.Assign | ast.AnnAssign) or calls & {"train", "build", "add", "study"}:
        return set()
    return {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
