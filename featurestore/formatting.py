"""How figures are shown to people."""

from typing import Any


def figure(value: Any) -> Any:
    """A float to four digits, and a dash for none."""
    return "-" if value is None or value != value else f"{value:.4g}" if isinstance(value, float) else value


def with_spreads(table: Any) -> tuple[list[str], list[list[str]]]:
    """A DataFrame's headers and rows as text, with each `NAME_spread` beside its `NAME`."""
    columns = [name for name in table if not name.endswith("_spread")]

    def cell(row: Any, name: str) -> str:
        spread = row.get(f"{name}_spread", float("nan"))
        return figure(float(row[name])) + (f" ± {round(spread, 12):.2g}" if spread == spread else "")

    return [table.index.name, *columns], [[at, *(cell(row, name) for name in columns)] for at, row in table.iterrows()]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def size(count: float) -> str:
    """A count of bytes, in a unit that suits it."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"
