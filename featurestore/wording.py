"""How figures are shown to people."""

from typing import Any


def figure(value: Any) -> Any:
    """A float to four digits, and a dash for none."""
    return "-" if value is None or value != value else f"{value:.4g}" if isinstance(value, float) else value
