"""TOML as people write it, with errors that name the usual slips."""

import re
import tomllib
from pathlib import Path
from typing import Any

from featurestore.errors import FeaturestoreError, unknown
from featurestore.locations import absolute

SLIPS = {
    "[“”‘’]": "use straight quotes",
    "\xa0": "replace the no-break space",
    r'"[^"]*\\': "write a path with /, or in single quotes",
}


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with a short error if it is missing or has another encoding."""
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise FeaturestoreError(f"There is no file {path}; check the path.") from None
    except UnicodeDecodeError:
        raise FeaturestoreError(f"{path.name} is not UTF-8; save it as UTF-8.") from None


def parse_toml(text: str, name: str) -> dict[str, Any]:
    """Parse TOML. An error names the file `name`, and the cure for the usual slips."""
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        cure = next((cure for slip, cure in SLIPS.items() if re.search(slip, line)), "mend it")
        raise FeaturestoreError(f"{name} is not valid TOML: {error}; {cure}.") from error


def read_toml(path: Path) -> dict[str, Any]:
    """Read and parse a TOML file."""
    return parse_toml(read_text(path), path.name)


def read_named_toml(kind: str, name: str | Path, folder: Path) -> tuple[dict[str, Any], Path]:
    """The shipped file of that name in `folder`, or else the user's file."""
    known = {path.stem: path for path in folder.glob("*.toml")}
    path = known.get(str(name)) or absolute(name)
    if not path.is_file():
        raise unknown(kind, str(name), [*known, *(file.name for file in path.parent.glob("*.toml"))])
    return read_toml(path), path
