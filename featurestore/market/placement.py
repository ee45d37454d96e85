"""Choosing each symbol's calendar, and checking it against the days on which the symbol traded."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featurestore.errors import FeaturestoreError
from featurestore.market.calendars import ROUND_THE_CLOCK, Sessions
from featurestore.market.halts import repeats_last_price
from featurestore.market.timing import Timed
from featurestore.numeric.arrays import DAY, Array, Rows, runs, take

GUESSES = ("XNYS", "weekdays", "24/7")
MISFIT = 0.05
PROOF_DAYS = 3
CHINESE_CODE = re.compile(r"\d{6}")


@dataclass(frozen=True)
class Candidate:
    """A calendar to try. A `guess` gives way on less evidence than one that the user or a ticker's spelling named."""

    name: str
    guess: bool = False


@dataclass(frozen=True)
class Placed:
    """The rows of the symbols that share a calendar, with `date`, `time` and `opened` added."""

    sessions: Sessions
    rows: Rows
    timed: Timed
    guessed: bool


@dataclass(frozen=True)
class Evidence:
    """What one symbol, or several together, did on the days in their span on which a calendar is closed."""

    holidays: int
    traded_holidays: int
    weekend_days: int
    traded_weekend_days: int
    rows: int
    closed_rows: int

    def contradicts(self, days: int) -> bool:
        """Whether it traded on at least `days` closed days, and on too many of their kind for stray rows."""
        kinds = ((self.traded_holidays, self.holidays), (self.traded_weekend_days, self.weekend_days))
        return self.closed_rows > max(MISFIT * self.rows, 3) or any(
            traded >= days and traded > 0.3 * closed for traded, closed in kinds
        )


def candidates_for(
    symbol: str, implied: str | None, stated: str | None, usual: Candidate | None, *, has_plain: bool, can_guess: bool
) -> tuple[Candidate, ...]:
    """The calendars to try, in order, for a symbol that has no stored bars.

    Parameters
    ----------
    implied : str or None
        The calendar that its spelling or its service names.
    stated : str or None
        The user's `--calendar`. It yields to a spelling that names another market, since a bar on another market's
        calendar could be dated before it was known.
    usual : Candidate or None
        The calendar of the source's or the dataset's other tickers that name no market.
    has_plain : bool
        Whether the source has such tickers, for which `stated` is then meant.
    can_guess : bool
        Whether the bars' times are known as instants, without which only an exchange's hours can be recognised.
    """
    given = [Candidate(stated)] if stated else []
    if implied:
        loose = implied in ROUND_THE_CLOCK and (stated in ROUND_THE_CLOCK or (implied == "weekdays" and not has_plain))
        return (*given, Candidate(implied)) if loose else (Candidate(implied), *given)
    guesses = ("XSHG",) * bool(CHINESE_CODE.fullmatch(symbol)) + (GUESSES if can_guess else GUESSES[:1])
    return tuple(dict.fromkeys([*given, *([usual] if usual else []), *(Candidate(name, True) for name in guesses)]))


def place(
    symbols: Sequence[str],
    rows: Rows,
    candidates: Mapping[str, tuple[Candidate, ...]],
    time_on: Callable[[Rows, str], tuple[Sessions, Timed]],
    *,
    trust_hours: bool,
) -> Iterator[Placed]:
    """Put each symbol on the first of its candidates that its bars do not contradict.

    `rows` are sorted by symbol, and `time_on` times some of them on a named calendar. With `trust_hours`, bars
    outside the hours of a calendar that is no guess are extended trading, and no sign of a wrong calendar or clock.
    """
    for choices in dict.fromkeys(candidates.values()):
        left = _of_symbols(rows, np.array([candidates[symbol] == choices for symbol in symbols]))
        complaint = None
        for candidate in choices:
            if not len(left["symbol"]):
                break
            sessions, timed = time_on(left, candidate.name)
            fits = _fitting(len(symbols), left, timed, sessions, candidate, trust_hours and not candidate.guess)
            if not fits[left["symbol"]].all():
                complaint = complaint or _misfit(symbols, left, timed, ~fits, sessions.name)
            if fits.any():
                placed = left | {"date": timed.date, "time": timed.time, "opened": timed.opened}
                placed |= {} if timed.unfinished is None else {"unfinished": timed.unfinished}
                yield Placed(sessions, _of_symbols(placed, fits), timed, candidate.guess)
            left = _of_symbols(left, ~fits)
        if complaint and len(left["symbol"]):
            raise complaint


def _of_symbols(rows: Rows, chosen: Array) -> Rows:
    if chosen.all() or not chosen.any():
        return rows if chosen.any() else take(rows, slice(0))
    return take(rows, chosen[rows["symbol"]])


def _fitting(
    count: int, rows: Rows, timed: Timed, sessions: Sessions, candidate: Candidate, trust_hours: bool
) -> Array:
    """For each of `count` symbols, whether it takes this calendar. One with little evidence follows the others."""
    off = np.flatnonzero(np.isnat(timed.time))
    # A vendor that fills holidays with blank prices, or repeats the last one, does not say that the market was open.
    off = off[(rows["close"][off] > 0) & (candidate.guess | ~repeats_last_price(rows, off))]
    closed = np.zeros(len(timed.time), bool)
    closed[off[sessions.find(timed.date[off]) < 0] if trust_hours else off] = True
    fits = np.zeros(count, bool)
    groups = list(runs(rows["symbol"]))
    codes = [rows["symbol"][run.start] for run in groups]
    pooled = _evidence(timed.date, closed, sessions)
    if candidate.guess and not _worth_guessing(timed.date, sessions, pooled, len(groups)):
        return fits
    fits[codes] = not pooled.contradicts(1 if candidate.guess else PROOF_DAYS)
    if closed.any() and len(groups) > 1:
        own = [_evidence(timed.date[run], closed[run], sessions) for run in groups]
        against = np.array([evidence.contradicts(PROOF_DAYS) for evidence in own])
        agreeing = ~against & np.array([evidence.holidays >= PROOF_DAYS for evidence in own])
        if agreeing.any() or against.any():
            fits[codes] = agreeing | (~against & (agreeing.sum() > against.sum() or not candidate.guess))
    for code, run in zip(codes, groups, strict=True) if len(off) and trust_hours else ():
        fits[code] &= run.stop - run.start < 20 or not np.isnat(timed.time[run]).all()
    return fits


def _evidence(dates: Array, closed: Array, sessions: Sessions) -> Evidence:
    days = np.arange(dates.min(), dates.max() + DAY, DAY)
    shut = days[sessions.find(days) < 0]
    traded, holiday = np.isin(shut, dates[closed]), np.is_busday(shut)
    counts = (holiday.sum(), traded[holiday].sum(), (~holiday).sum(), traded[~holiday].sum(), len(dates), closed.sum())
    return Evidence(*np.array(counts).tolist())


def _worth_guessing(dates: Array, sessions: Sessions, pooled: Evidence, symbols: int) -> bool:
    """An exchange is a poor guess if nothing shows its holidays, while all symbols rest on days when it is open."""
    if sessions.name in ROUND_THE_CLOCK:
        return True
    if sessions.name != "XNYS":  # It closes before New York, so a wrong guess could date bars too early.
        return pooled.holidays >= 2 or len(np.unique(dates)) * symbols < len(dates)
    return bool(pooled.holidays) or symbols == 1 or not 0 < len(idle_sessions(dates, sessions)) <= 7


def idle_sessions(dates: Array, sessions: Sessions) -> Array:
    """The sessions between the first and the last of `dates` that are not among them."""
    traded = np.zeros(len(sessions.date) + 1, bool)
    traded[sessions.find(dates)] = True
    return sessions.date[~traded[:-1] & (sessions.date > dates.min()) & (sessions.date < dates.max())]


def _misfit(symbols: Sequence[str], rows: Rows, timed: Timed, rejected: Array, calendar: str) -> FeaturestoreError:
    own = rejected[rows["symbol"]]
    off = own & np.isnat(timed.time)
    row = (off if off.any() else own).argmax()
    stamp = rows["stamp"][row]
    daily = stamp == stamp.astype("M8[D]")
    example = f"{symbols[rows['symbol'][row]]} at {str(stamp.astype('M8[D]' if daily else 'M8[m]')).replace('T', ' ')}"
    return FeaturestoreError(
        f"{off.sum() / own.sum():.0%} of the bars, such as {example}, fall outside the {calendar} calendar; "
        f"give --calendar{'' if daily else ' and --tz'}."
    )
