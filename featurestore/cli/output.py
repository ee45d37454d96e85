"""Printing. Results go to standard output as plain text; progress goes to standard error."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from typing import Any

from featurestore.progress import Advance, Progress

CONTROLS = dict.fromkeys([*range(32), *range(127, 160)], " ")
LOG_SECONDS = 10


def print_json(value: object) -> None:
    def plain(item: Any) -> Any:
        return asdict(item) if is_dataclass(item) and not isinstance(item, type) else str(item)

    print(json.dumps(value, indent=2, default=plain))


def printable(text: str) -> str:
    """Text from files and models cannot steer the terminal."""
    return "\n".join(line.translate(CONTROLS) for line in text.splitlines())


def print_table(headers: Sequence[str], rows: Iterable[Iterable[object]], right: Sequence[str] = ()) -> None:
    """Aligned columns. Whole numbers get separators, and go to the right with the columns named in `right`."""
    listed = [list(row) for row in rows]
    numeric = [name in right or any(type(row[at]) is int for row in listed) for at, name in enumerate(headers)]
    cells = [
        list(headers),
        *([f"{v:,}" if type(v) is int else str(v).translate(CONTROLS) for v in row] for row in listed),
    ]
    widths = [max(len(row[at]) for row in cells) for at in range(len(headers))]
    for row in cells:
        print("  ".join(c.rjust(w) if n else c.ljust(w) for c, w, n in zip(row, widths, numeric, strict=True)).rstrip())


class ProgressBars(Progress):
    """Progress bars on a terminal, and an occasional line in a log."""

    @contextmanager
    def stage(self, name: str, total: int | None = None) -> Iterator[Advance]:
        if total == 0:
            yield lambda done: None
        elif sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = [*progress.Progress.get_default_columns(), progress.TimeElapsedColumn()]
            with progress.Progress(
                *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
            ) as bars:
                task = bars.add_task(f"{name:<10}", total=total)
                yield lambda done: bars.advance(task, done)
        else:
            count, logged = 0, time.monotonic()

            def advance(done: int) -> None:
                nonlocal count, logged
                count += done
                if total and time.monotonic() - logged > LOG_SECONDS:
                    logged = time.monotonic()
                    self.say(f"{name}: {count / total:.0%}")

            yield advance

    def say(self, message: str) -> None:
        print(message, file=sys.stderr)
