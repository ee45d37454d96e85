"""How a feature or a pipeline says what it reads besides its own symbol's bars."""

from dataclasses import dataclass

from featurestore.store.manifest import Column, Grain, qualified


@dataclass(frozen=True)
class Reference:
    """A column of another table, as `Context.column` found it. `Frame.column` reads its values.

    Attributes
    ----------
    table : str
        The stored table that holds the column.
    column : Column
        Its description.
    grain : {"bar", "event"}
        Whether it has a value for each bar or for each event.
    link : str or None
        The column of that table which holds a hash of each value, if there is one.
    text_fields : tuple of str or None
        If the column holds JSON, the columns that hold its text fields.
    events : str or None
        The table of events that the values belong to, if they do.
    """

    table: str
    column: Column
    grain: Grain = "bar"
    link: str | None = None
    text_fields: tuple[str, ...] | None = None
    events: str | None = None

    @property
    def key(self) -> str:
        """The `TABLE.COLUMN` name to list in `Column.inputs`."""
        return qualified(self.table, self.column)


@dataclass(frozen=True)
class Requirements:
    """What must be there before something can be computed. `a | b` combines two.

    Parameters
    ----------
    symbols : frozenset of str
        Other symbols that it reads by name. The build loads their bars, whether or not they are members.
    sectors : bool
        Whether it needs each symbol's sector.
    events : frozenset of str
        The tables that it reads with `Frame.events`.
    columns : frozenset of (str, str)
        The stored tables and columns that it reads. The planner works these out from `Column.inputs`.
    calendar : bool
        Whether it reads the symbols' calendars, with `on_calendars` or `resample`.

    Examples
    --------
    >>> (Requirements(symbols=frozenset({"^GSPC"})) | Requirements(sectors=True)).sectors
    True
    """

    symbols: frozenset[str] = frozenset()
    sectors: bool = False
    events: frozenset[str] = frozenset()
    columns: frozenset[tuple[str, str]] = frozenset()
    calendar: bool = False

    def __or__(self, other: "Requirements") -> "Requirements":
        return Requirements(
            self.symbols | frozenset(other.symbols),
            self.sectors or other.sectors,
            self.events | frozenset(other.events),
            self.columns | other.columns,
            self.calendar or other.calendar,
        )

    @property
    def tables(self) -> list[str]:
        """The tables that must be built first."""
        return sorted({*self.events, *(table for table, _ in self.columns)})
