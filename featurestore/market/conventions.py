"""What has been settled about a source's numbers and times. It is stored in the version, and updates reuse it."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from featurestore.market.raw import PRICES, Basis, Layout, SeriesKind, Stamp
from featurestore.market.timing import is_intraday


@dataclass(frozen=True)
class Conventions:
    """How to understand the rows of one layout. None means that no data has shown it yet.

    Attributes
    ----------
    layout : Layout
        The columns, the date order and the decimal mark.
    interval : str or None
        The length of the source's own bars.
    calendar : str or None
        The calendar of the source's symbols whose spelling names no exchange. `guessed` says that the bars chose it.
    zone, stamp : str or None
        For bars shorter than a day: the clock of times that name no zone, and which end of a bar they mark.
    assumed_start : bool
        Whether bars were stored as if stamped at their start, before any rows had shown which end is stamped.
    day_starts : Mapping[str, int]
        For daily bars that are stamped with a time: by calendar, the minutes from UTC midnight of a session's date
        to its stamp.
    units : tuple of float or None
        The shares in one unit of volume, and the currency in one unit of amount.
    basis : str
        Whether the prices are as traded, split-adjusted, adjusted or unknown.
    in_prices : Mapping[str, bool]
        For `adj_factor`, `dividend` and `split`: whether the prices already allow for that column.
    ignored : tuple of str
        The columns of actions that the numbers contradict.
    rebased : bool
        Whether the source rescales its factors so that the newest is 1.
    series : {"price", "rate"} or None
        Whether the values must be positive, if the user or the headers have said.
    """

    layout: Layout = field(default_factory=Layout)
    interval: str | None = None
    calendar: str | None = None
    guessed: bool = False
    zone: str | None = None
    stamp: Stamp | None = None
    assumed_start: bool = False
    day_starts: Mapping[str, int] = field(default_factory=dict)
    units: tuple[float, float] | None = None
    basis: Basis = "unknown"
    in_prices: Mapping[str, bool] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    rebased: bool = False
    series: SeriesKind | None = None

    def is_restated(self, columns: Collection[str]) -> bool:
        """Whether the source rewrites its history at each action, so that only an overlap shows its present units."""
        if self.basis in ("adjusted", "split-adjusted") or (self.rebased and "pre_close" not in columns):
            return True
        return "adj_close" in columns and "adj_factor" not in columns and not {"dividend", "split"} <= set(columns)

    def to_json(self) -> dict[str, Any]:
        return _listed(asdict(self))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Conventions":
        return replace(cls(**_tupled(stored)), layout=Layout(**_tupled(stored["layout"])))

    def describe(self) -> list[str]:
        """A few lines for the user to check."""
        layout = self.layout
        used = {ours: theirs for ours, theirs in layout.columns.items() if ours not in self.ignored}
        columns = ", ".join(ours if theirs.lower() == ours else f"{ours}={theirs}" for ours, theirs in used.items())
        unused = [*layout.unused, *(layout.columns.get(name, name) for name in self.ignored)]
        columns += "".join(
            f", {name}={header}" if name != header else f", {name}" for name, header in layout.kept.items()
        )
        lacking = [name for name in PRICES if used and name not in used]
        columns += f"; with no {', '.join(lacking)}" if lacking else ""
        columns += "; no volume column was found" if "volume" not in used else ""
        columns += f"; unused: {', '.join(unused)}" if unused else ""
        times = [f"{self.interval} bars", *([f"dates are {layout.date_order}"] if layout.date_order else [])]
        times += [f"stamped at their {self.stamp}"] if self.stamp else []
        times += ["taken to be stamped at their start (--stamp end if not)"] * (self.assumed_start and not self.stamp)
        if self.zone or is_intraday(self.interval):
            times.append(f"the default zone is {self.zone or 'local to the market'}")
        times += [f"the {self.calendar} calendar{' (chosen by the dates)' * self.guessed}"] if self.calendar else []
        shares, currency = self.units or (1, 1)
        prices = [f"basis {self.basis}", "volume in shares" if shares == 1 else f"volume in lots of {shares:,.0f}"]
        prices += [f"amount in units of {currency:,.0f}"] if currency != 1 else []
        prices += ["these are rates, which may be zero or negative"] if self.series == "rate" else []
        if done := [name for name, allowed in sorted(self.in_prices.items()) if allowed]:
            prices.append(f"already adjusted for {' and '.join(done)}")
        return [f"columns: {columns}", f"times: {', '.join(times)}", f"prices: {', '.join(prices)}"]


def _listed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _listed(item) for key, item in value.items()}
    return list(value) if isinstance(value, tuple) else value


def _tupled(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
