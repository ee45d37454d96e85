"""Matching a file's headers to our column names, by the alias table in headers.toml."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from featurestore.errors import FeaturestoreError, unknown


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("headers.toml").read_text("utf-8"))


@lru_cache(maxsize=4096)
def plain(header: str) -> str:
    """`1. Open`, `<OPEN>` and `Open (USD)` are all `open`; a per-cent sign stays, since it changes the meaning."""
    header = re.sub(r"^\s*\d+\.\s|[(（].*[)）]", "", unicodedata.normalize("NFKD", header))
    return "".join(char for char in header.casefold() if char.isalnum() or char == "%")


@cache
def aliases(kind: str) -> dict[str, list[str]]:
    return {name: [plain(alias) for alias in listed] for name, listed in _table()[kind].items()}


@cache
def _meaning(kind: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, listed in aliases(kind).items():
        for alias in listed:
            found.setdefault(alias, []).append(name)
    return found


def meanings(plains: Iterable[str], kind: str) -> set[str]:
    """The columns that some `plain` headers name."""
    return {name for header in plains for name in _meaning(kind).get(header, ())}


def match(headers: Sequence[str], kind: str) -> dict[str, int]:
    """The position of each column that the headers name."""
    plains = [plain(header) for header in headers]
    found = {}
    for name, listed in aliases(kind).items():
        if alias := next((alias for alias in listed if alias in plains), None):
            found[name] = plains.index(alias)
    return found


def conventions(headers: Iterable[str]) -> dict[str, Any]:
    present = {plain(header) for header in headers}
    found: dict[str, Any] = {}
    for rule in _table()["conventions"]:
        if all(plain(h) in present for h in rule["when"]) and not any(
            plain(h) in present for h in rule.get("unless", ())
        ):
            found |= rule
    return found


def parse_columns(columns: str, kind: str) -> tuple[dict[str, int], dict[str, str]]:
    """`--columns` as positions (`date,open,_,close`) or as headers (`close=Last,date=Day`)."""
    positions, named = {}, {}
    for index, item in enumerate(columns.split(",")):
        name, equals, header = (piece.strip() for piece in item.partition("="))
        if name in ("", "_"):
            continue
        if not (known := match([name], kind)):
            raise unknown("column", name, aliases(kind), "--columns")
        if equals:
            named[next(iter(known))] = header
        else:
            positions[next(iter(known))] = index
    if positions and named:
        raise FeaturestoreError("--columns mixes two forms; give either date,open,high,... or close=Last,date=Day.")
    return positions, named
