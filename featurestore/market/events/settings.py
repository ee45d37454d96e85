"""How a table of events is read: what the user said, and what the first files settled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

EVERY_SYMBOL = "*"
KEYS = ("symbol", "known_at")


@dataclass(frozen=True)
class EventOptions:
    """The options of `featurestore add` that say how to read a file.

    Parameters
    ----------
    known_at : str
        The header of the column that says when each row became known.
    tz : str, optional
        The zone of times that name none. By default it is that of each symbol's exchange.
    market_wide : bool
        Whether every row is about all symbols.
    text : str, optional
        The header of a column of text to embed.
    period : str, optional
        The header of the column that says which period a row is about.
    date_format : str, optional
        The format of the dates, such as `%d/%m/%Y`.
    decimal : str, optional
        The decimal mark.
    """

    known_at: str
    tz: str | None = None
    market_wide: bool = False
    text: str | None = None
    period: str | None = None
    date_format: str | None = None
    decimal: str | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Pick these options out of a recipe's `[data.NAME]` table, or out of a stored table's lineage."""
        return cls(**{option.name: settings[option.name] for option in fields(cls) if option.name in settings})


@dataclass(frozen=True)
class Settled:
    """What was decided about a table's files. It is stored in the version, so that a small update is not guessed at.

    Parameters
    ----------
    names : dict
        The column that each header was given.
    date_order : str, optional
        Whether the day or the month comes first, once a file has shown it.
    decimal : str, optional
        The decimal mark, once a file has shown it.
    has_clock : bool
        Whether a file has given a time of day. A midnight is then an instant, and not a plain date.
    whole_file : str, optional
        The path that was last read, if its last line ended with a line break.
    zone : str, optional
        The zone in which times without one were read.
    zones : dict
        The symbols for which that was another zone.
    renames : list
        The renames that have been applied to the stored rows.
    digest : str, optional
        A hash of the last file and the options with which it was read. An equal file need not be read again.
    market : str, optional
        A hash of what that reading took from the bars: the symbols' zones and the renames.
    """

    names: dict[str, str] = field(default_factory=dict)
    date_order: Any = None
    decimal: str | None = None
    has_clock: bool = False
    whole_file: str | None = None
    zone: str | None = None
    zones: dict[str, str] = field(default_factory=dict)
    renames: list[list[str]] = field(default_factory=list)
    digest: str | None = None
    market: str | None = None
