"""A parsed formula, and what it depends on: columns, earlier bars, other symbols, sectors and cross-sections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from featurestore.plugin import CrossSectionNeeds, Degree, Unit, extended, unit_for

from . import units
from .terms import Term
from .units import Quantity

POINTWISE = CrossSectionNeeds()


@dataclass(frozen=True)
class Value:
    """A formula, or a part of one.

    Attributes
    ----------
    quantity : Quantity
        How to compute it, and its unit.
    lookback : int or None
        How many earlier bars it reads. None means all of them.
    inputs : frozenset of str
        The columns that it reads.
    across : bool
        Whether it reads other symbols' bars.
    nesting : int
        How deeply cross-sections, TA-Lib calls and ``of`` are nested in it.
    cross_sections : CrossSectionNeeds or None
        The cross-sections in it, or None if it reads other symbols in some other way.
    symbols : frozenset of str
        The symbols that ``of`` names.
    sectors : bool
        Whether it needs the members' sectors.
    calendar : bool
        Whether it reads the trading calendar.
    tail : int or None
        How many earlier rows of its columns it needs when it goes on from a checkpoint. None means all of them.
    """

    quantity: Quantity
    lookback: int | None = 0
    inputs: frozenset[str] = frozenset()
    across: bool = False
    nesting: int = 0
    cross_sections: CrossSectionNeeds | None = POINTWISE
    symbols: frozenset[str] = frozenset()
    sectors: bool = False
    calendar: bool = False
    tail: int | None = 0

    @property
    def term(self) -> Term:
        return self.quantity.term

    @property
    def degree(self) -> Degree | None:
        return self.quantity.degree

    @property
    def unit(self) -> Unit:
        return unit_for(self.degree)

    def traded(self) -> "Value":
        """Return it in each bar's own traded units, the only form in which different symbols compare."""
        return replace(self, quantity=units.traded(self.quantity))


def derived(quantity: Quantity, parts: Sequence[Value], bars: int | None = 0, tail: int | None = None) -> Value:
    """Return a value that reads `parts` at each bar and at up to `bars` earlier ones. None means at all of them.

    One that reads them all, but carries its state from frame to frame, needs only a `tail` of earlier bars.
    """
    return Value(
        quantity,
        extended(bars, (part.lookback for part in parts)),
        frozenset().union(*(part.inputs for part in parts)),
        any(part.across for part in parts),
        max(part.nesting for part in parts),
        CrossSectionNeeds.of((part.cross_sections for part in parts), lagged=bars != 0),
        frozenset().union(*(part.symbols for part in parts)),
        any(part.sectors for part in parts),
        any(part.calendar for part in parts),
        extended(tail if bars is None else bars, (part.tail for part in parts)),
    )


def nested(value: Value, **changes: Any) -> Value:
    """Return a value that is computed outside the virtual machine, and so is one level deeper than its parts."""
    return replace(value, nesting=value.nesting + 1, **changes)
