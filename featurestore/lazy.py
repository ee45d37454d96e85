"""Public names that are imported on first use.

A module lists them once, as `from HOME import NAME as NAME` lines under `if TYPE_CHECKING:`. Editors and type checkers
read those lines, and so does this module.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path

EXPORT = re.compile(r"^    from ([\w.]+) import \(?\s*(\w+) as \2\b", re.MULTILINE)


@cache
def exported(file: str) -> dict[str, str]:
    """Each name that a module's file exports, with the module that defines it."""
    return {name: home for home, name in EXPORT.findall(Path(file).read_text("utf-8"))}


def lazy_exports(module: str, file: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` functions for a module."""

    def find(name: str) -> object:
        if (home := exported(file).get(name)) is None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return import_module(f"{module}.{name}") if home == module else getattr(import_module(home), name)

    return find, lambda: list(exported(file))
