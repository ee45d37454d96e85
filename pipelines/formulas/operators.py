"""The operators of the formula language, each with the rule for its unit. Qlib's names work too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from . import terms as t
from . import vm
from .terms import Term, apply

# How a result's unit follows from those of its series. A "power" takes its exponent from the second series, and a
# "compound" from the window.
Rule = Literal["same", "none", "product", "quotient", "square", "root", "power", "compound"]


@dataclass(frozen=True)
class Operator:
    """An operator takes `series` series, then a window of at least `shortest` bars if that is set, then any share."""

    build: Callable[..., Term]
    series: int = 1
    rule: Rule = "same"
    shortest: int | None = None
    takes_share: bool = False


def truth(x: Term) -> Term:
    return t.number(1) - apply(vm.EQUAL, x, 0)


def variance(x: Term, n: int) -> Term:
    return t.comoment(x, x, n) * (1 / (n - 1))


def slope(x: Term, n: int) -> Term:
    return t.trend(x, n) * (12 / (n * (n * n - 1)))


def correlation(x: Term, y: Term, n: int) -> Term:
    return t.comoment(x, y, n) / apply(vm.SQRT, t.comoment(x, x, n) * t.comoment(y, y, n))


def skew(x: Term, n: int) -> Term:
    squares = t.comoment(x, x, n)
    return t.moment(x, 3, n) / (squares * apply(vm.SQRT, squares)) * (n * (n - 1) ** 0.5 / (n - 2))


def kurtosis(x: Term, n: int) -> Term:
    squares, scale = t.comoment(x, x, n), (n - 1) / ((n - 2) * (n - 3))
    return t.moment(x, 4, n) / (squares * squares) * (n * (n + 1) * scale) - 3 * (n - 1) * scale


def quantile(x: Term, n: int, share: float) -> Term:
    return t.scanned(vm.QUANTILE, x, n, constant=share)


def plain(op: int, series: int = 1, rule: Rule = "same") -> Operator:
    return Operator(partial(apply, op), series, rule)


OPERATORS = {
    "add": plain(vm.ADD, 2),
    "sub": plain(vm.SUB, 2),
    "mul": plain(vm.MUL, 2, "product"),
    "div": plain(vm.DIV, 2, "quotient"),
    "power": Operator(t.power, 2, "power"),
    "signed_power": Operator(lambda x, y: apply(vm.SIGN, x) * t.power(apply(vm.ABS, x), y), 2, "power"),
    "greater": plain(vm.GREATEST, 2),
    "less": plain(vm.LEAST, 2),
    "gt": plain(vm.ABOVE, 2, "none"),
    "ge": plain(vm.AT_LEAST, 2, "none"),
    "lt": Operator(lambda x, y: apply(vm.ABOVE, y, x), 2, "none"),
    "le": Operator(lambda x, y: apply(vm.AT_LEAST, y, x), 2, "none"),
    "eq": plain(vm.EQUAL, 2, "none"),
    "ne": Operator(lambda x, y: t.number(1) - apply(vm.EQUAL, x, y), 2, "none"),
    "and": Operator(lambda x, y: truth(x) * truth(y), 2, "none"),
    "or": Operator(lambda x, y: apply(vm.GREATEST, truth(x), truth(y)), 2, "none"),
    "not": Operator(lambda x: apply(vm.EQUAL, x, 0), 1, "none"),
    "abs": plain(vm.ABS),
    "sign": plain(vm.SIGN, 1, "none"),
    "log": plain(vm.LOG, 1, "none"),
    "exp": plain(vm.EXP, 1, "none"),
    "sqrt": plain(vm.SQRT, 1, "root"),
    "isnull": plain(vm.ISNULL, 1, "none"),
    "where": plain(vm.WHERE, 3),
    "fillna": Operator(lambda x, y: apply(vm.WHERE, apply(vm.ISNULL, x), y, x), 2),
    "clip": Operator(lambda x, low, high: apply(vm.LEAST, apply(vm.GREATEST, x, low), high), 3),
    "ref": Operator(t.ref, shortest=0),
    "delta": Operator(lambda x, n: x - t.ref(x, n), shortest=1),
    "sum": Operator(t.total, shortest=1),
    "product": Operator(t.product, 1, "compound", 1),
    "mean": Operator(t.mean, shortest=1),
    "wma": Operator(lambda x, n: t.mean(x, n) + t.trend(x, n) * (2 / (n * (n + 1))), shortest=1),
    "max": Operator(t.highest, shortest=1),
    "min": Operator(t.lowest, shortest=1),
    "idxmax": Operator(lambda x, n: t.place_of(x, True, n), 1, "none", 2),
    "idxmin": Operator(lambda x, n: t.place_of(x, False, n), 1, "none", 2),
    "count": Operator(lambda x, n: t.total(t.number(1) - apply(vm.ISNULL, x), n), 1, "none", 1),
    "var": Operator(variance, 1, "square", 2),
    "std": Operator(lambda x, n: apply(vm.SQRT, variance(x, n)), shortest=2),
    "skew": Operator(skew, 1, "none", 3),
    "kurt": Operator(kurtosis, 1, "none", 4),
    "med": Operator(lambda x, n: quantile(x, n, 0.5), shortest=1),
    "quantile": Operator(quantile, shortest=1, takes_share=True),
    "mad": Operator(lambda x, n: t.scanned(vm.DEVIATION, x, n, t.mean(x, n)) * (1 / n), shortest=1),
    "rank": Operator(lambda x, n: (t.scanned(vm.RANK, x, n) + 2) / (2 * n), 1, "none", 1),
    "slope": Operator(slope, shortest=2),
    "rsquare": Operator(lambda x, n: slope(x, n) * t.trend(x, n) / t.comoment(x, x, n), 1, "none", 2),
    "resi": Operator(lambda x, n: x - t.mean(x, n) - slope(x, n) * ((n - 1) / 2), shortest=2),
    "cov": Operator(lambda x, y, n: t.comoment(x, y, n) * (1 / (n - 1)), 2, "product", 2),
    "corr": Operator(correlation, 2, "none", 2),
}
OPERATORS |= {"if": OPERATORS["where"], "median": OPERATORS["med"]}
COMPARISONS = ("gt", "ge", "lt", "le", "eq", "ne")
