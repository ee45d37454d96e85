"""Hashes of code, for the keys of anything that is computed once and reused.

A hash covers a module's syntax tree and those of the modules that it imports. Docstrings, comments and layout do not
count. Imports are found by reading the source, so nothing is run, and a module that is loaded by a computed name is
not seen.
"""

import ast
import json
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from featurestore import disk
from featurestore.hashing import hash_bytes, hash_values
from featurestore.lazy import exported
from featurestore.locations import shipped

CORE = Path(__file__).resolve().parent
SHIPPED = ("pipelines", "models")
# These parts of the package move, cache or show values. No edit to them changes a value, so they are not followed.
PLUMBING = ("store", "llm", "cli", "reports", "errors", "progress", "disk", "caches", "locations", "fingerprints")
# An import, as the number of leading dots and the dotted name that it may reach, such as (0, "numpy.linalg.norm").
Import = tuple[int, str]


@dataclass
class Code:
    """What a module's behaviour depends on: the digest of each source file, and the versions of libraries."""

    files: dict[Path, str] = field(default_factory=dict)
    libraries: dict[str, str] = field(default_factory=dict)

    @property
    def hash(self) -> str:
        """One hash of it all, which does not depend on where the files lie."""
        return hash_values(sorted(self.files.values()), self.libraries)

    @property
    def user_files(self) -> list[Path]:
        """The files that are not part of this package."""
        return [path for path in self.files if not _is_ours(path)]


def read_code(path: str | Path, *, only: Collection[str] = (), text: str | None = None) -> Code:
    """Read a module and all that it imports.

    Parameters
    ----------
    path : str or Path
        The module's file.
    only : collection of str, optional
        Names that the module defines. Its other functions and classes then count only if these use them.
    text : str, optional
        The module's source, in place of the file's.

    Returns
    -------
    Code
        Libraries are recorded where a user's file imports them. This package's own modules declare theirs.
    """
    root, code = Path(path).resolve(), Code()
    pending = [root]
    while pending:
        if (file := pending.pop()) in code.files:
            continue
        source = text.encode() if text is not None and file == root else _source(file)
        code.files[file], imports = _summary(file, source, frozenset(only if file == root else ()))
        for dots, name in imports:
            top, *rest = name.split(".")
            if dots:
                pending += _files_along(file.parents[dots - 1], [top, *rest])
            elif top == "featurestore":
                pending += _our_files(name)
            elif top not in sys.stdlib_module_names and not _is_ours(file) and (home := _locate(top, root.parent)):
                if library := None if root.is_relative_to(home) else _library(top, home):
                    code.libraries[library[0]] = library[1]
                else:
                    pending += _files_along(home.parent, [top, *rest])
    return code


def code_hash(path: str | Path, *, only: Collection[str] = ()) -> str:
    """A hash of a module's code, the code that it imports, and the versions of the libraries that a user's imports."""
    return read_code(path, only=only).hash


def own_code_hash(path: Path) -> str:
    """A hash of one module's code alone."""
    return _summary(path.resolve(), _source(path.resolve()), frozenset())[0]


def imported_files(path: str | Path) -> list[Path]:
    """A user's module and the user's other modules that it imports, directly or not."""
    return read_code(path).user_files


def _source(file: Path) -> bytes:
    """A process goes on running this package's code as it first found it, but a user's files are loaded again."""
    return _first_read(file) if _is_ours(file) else file.read_bytes()


@cache
def _first_read(file: Path) -> bytes:
    return file.read_bytes()


@lru_cache(maxsize=1024)
def _summary(file: Path, source: bytes, only: frozenset[str]) -> tuple[str, list[Import]]:
    """A file's digest and imports. Those of this package's files are kept beside their bytecode, to save parsing."""
    if only or not _is_ours(file):
        return _summarise(source, only)
    note, stamp = file.parent / "__pycache__" / f"{file.stem}.{sys.implementation.cache_tag}.json", hash_bytes(source)
    with suppress(OSError, ValueError, KeyError):
        digest, imports = json.loads(note.read_bytes())[stamp]
        return digest, imports
    summary = _summarise(source, only)
    with suppress(OSError):
        disk.write(note, json.dumps({stamp: summary}).encode(), durable=False)
    return summary


def _summarise(source: bytes, only: frozenset[str]) -> tuple[str, list[Import]]:
    try:
        tree = _WithoutProse().visit(ast.parse(source))
    except SyntaxError, ValueError:  # Importing it will say what is wrong.
        return hash_bytes(source), []
    if only:
        tree.body = _needed(tree.body, only)
    return hash_bytes(ast.dump(tree).encode()), sorted(set(_imports(tree)))


class _WithoutProse(ast.NodeTransformer):
    """Removes docstrings, and the imports that only a type checker reads."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST | None:
        for_types = isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING" and not node.orelse
        return None if for_types else self.generic_visit(node)


def _needed(body: list[ast.stmt], names: frozenset[str]) -> list[ast.stmt]:
    """A module's statements, less the functions, classes and imports that only its other definitions use."""
    used_anywhere = set().union(*map(_names_used, body))
    if used_anywhere & {"globals", "vars", "eval", "exec", "__name__"}:  # It may reach any definition by a string.
        body = [node for node in body if not (isinstance(node, ast.If) and "'__main__'" in ast.dump(node.test))]
        if set().union(*map(_names_used, body)) & {"globals", "vars", "eval", "exec", "__name__"}:
            return body
    optional = {node: bound for node in body if (bound := _bound_without_effect(node, used_anywhere))}
    if not names <= set().union(*optional.values()):
        return body
    wanted = set(names).union(*(_names_used(node) for node in body if node not in optional))
    while reached := [node for node, bound in optional.items() if bound & wanted]:
        for node in reached:
            del optional[node]
            wanted |= _names_used(node) | _strings(node)
    return [node for node in body if node not in optional]


def _bound_without_effect(node: ast.stmt, used: set[str]) -> set[str]:
    """The names that a statement binds, if that is all it does. Any other decorator might register its function."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        decorators = {ast.unparse(decorator).partition("(")[0].rpartition(".")[2] for decorator in node.decorator_list}
        return {node.name} if decorators <= {"feature", "dataclass", "kernel", "njit", "cache", "lru_cache"} else set()
    if isinstance(node, ast.Import | ast.ImportFrom):
        bound = {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
        return bound if bound <= used else set()
    return set()


def _names_used(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _strings(node: ast.AST) -> set[str]:
    """A string can name a feature of the same file, as in `frame["reversal"]`."""
    return {child.value for child in ast.walk(node) if isinstance(child, ast.Constant) and isinstance(child.value, str)}


def _imports(tree: ast.AST) -> Iterator[Import]:
    """Every import. An attribute of an imported name counts too, since `fs.Frame` is imported on first use."""
    bound: dict[str, Import] = {}
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            dots, module = (node.level, node.module) if isinstance(node, ast.ImportFrom) else (0, None)
            for alias in node.names:
                bound[alias.asname or alias.name] = found = dots, f"{module}.{alias.name}" if module else alias.name
                yield found
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in bound:
            dots, name = bound[node.value.id]
            yield dots, f"{name}.{node.attr}"


def _files_along(folder: Path, parts: list[str]) -> list[Path]:
    """The files that importing a dotted name from a folder runs. This package's `__init__` files only list names."""
    files = []
    for part in parts:
        files.append(folder / "__init__.py")
        if not (folder / part / "__init__.py").is_file() and (folder / f"{part}.py").is_file():
            files.append(folder / f"{part}.py")
            break
        folder /= part
    else:
        files.append(folder / "__init__.py")
    return [file for file in files if file.is_file() and not (file.name == "__init__.py" and _is_ours(file))]


@cache
def _our_files(name: str) -> list[Path]:
    _, *parts = name.split(".")
    if not parts or parts[0] in PLUMBING:
        return []
    listing, names = ("plugin.py", parts[1:]) if parts[0] == "plugin" else ("__init__.py", parts)
    if names and (home := exported(str(CORE / listing)).get(names[0], "featurestore")) != "featurestore":
        return _our_files(home)
    if parts[0] in SHIPPED:
        return _files_along(shipped(parts[0]).resolve(), parts[1:])
    return [] if parts[0] == "plugin" else _files_along(CORE, parts)


@cache
def _is_ours(file: Path) -> bool:
    return any(file.is_relative_to(folder) for folder in (CORE, *(shipped(name).resolve() for name in SHIPPED)))


def _locate(top: str, beside: Path) -> Path | None:
    """A top-level module's file or folder. A plug-in's own folder comes first, as a script's does."""
    spec = PathFinder.find_spec(top, [str(beside)])
    with suppress(ImportError, ValueError):
        spec = spec if spec and spec.origin else find_spec(top) or spec
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return Path(places[0]).resolve() if places and places[0] else None


@cache
def _library(top: str, home: Path) -> tuple[str, str] | None:
    """The name and version of the installed distribution that holds a module, if one does."""
    from importlib import metadata

    if home.parent.name not in ("site-packages", "dist-packages"):
        return None
    try:
        return top, metadata.version(top)
    except metadata.PackageNotFoundError:
        names = metadata.packages_distributions().get(top)
        return (names[0], metadata.version(names[0])) if names else None
