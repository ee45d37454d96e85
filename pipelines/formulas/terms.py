"""Terms: the nodes of a formula. Equal terms are one object, so shared sub-expressions are computed once.

A window of n bars is built by merging two shorter ones, in about log2(n) steps. Every row's value then comes
from its own window alone: no running sum drifts, a huge offset cancels, and an update equals a rebuild.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, reduce

from . import vm

REF = -1


@dataclass(frozen=True, eq=False)
class Term:
    """One instruction applied to other terms.

    `reach` counts the earlier rows that it reads of its inputs. A leaf has no operands, and its `source` says where its
    values come from.
    """

    op: int
    operands: tuple["Term", ...] = ()
    window: int = 0
    constant: float = 0.0
    source: Hashable = None
    reach: int = 0

    def __add__(self, other: "Term | float") -> "Term":
        return apply(vm.ADD, self, other)

    def __sub__(self, other: "Term | float") -> "Term":
        return apply(vm.SUB, self, other)

    def __mul__(self, other: "Term | float") -> "Term":
        return apply(vm.MUL, self, other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return apply(vm.DIV, self, other)


@cache
def _term(op: int, operands: tuple[Term, ...], window: int, constant: float, source: Hashable) -> Term:
    reach = max((operand.reach for operand in operands), default=0) + (window if op == REF else 0)
    return Term(op, operands, window, constant, source, reach)


def number(value: float) -> Term:
    """Return a constant."""
    return _term(vm.CONSTANT, (), 0, float(value), None)


def leaf(source: Hashable) -> Term:
    """Return the term that loads an input."""
    return _term(vm.LOAD, (), 0, 0.0, source)


def apply(op: int, *operands: Term | float, window: int = 0, constant: float = 0.0) -> Term:
    """Return an instruction applied to terms or numbers."""
    return _term(op, tuple(x if isinstance(x, Term) else number(x) for x in operands), window, constant, None)


def power(x: Term, exponent: Term) -> Term:
    """Return `x` to a power. Small whole powers and square roots avoid the general instruction, which is slow."""
    if exponent.op == vm.CONSTANT and exponent.constant in range(1, 9):
        return reduce(Term.__mul__, [x] * int(exponent.constant))
    return apply(vm.SQRT, x) if exponent is number(0.5) else apply(vm.POWER, x, exponent)


def ref(x: Term, bars: int) -> Term:
    """Return `x` as it was some bars earlier."""
    if bars == 0 or x.op == vm.CONSTANT:
        return x
    return ref(x.operands[0], bars + x.window) if x.op == REF else _term(REF, (x,), bars, 0.0, None)


def _halves(statistic: Callable[..., Term], n: int, *series: Term) -> tuple[Term, Term, int, int]:
    """A statistic of a window's older and newer part, and their lengths. Round lengths share the most steps."""
    newer = n // 2 if n % 2 == 0 else 5 if n % 5 == 0 and n > 5 else 1
    return ref(statistic(*series, n - newer), newer), statistic(*series, newer), n - newer, newer


@cache
def total(x: Term, n: int) -> Term:
    return x if n == 1 else apply(vm.ADD, *_halves(total, n, x)[:2])


@cache
def product(x: Term, n: int) -> Term:
    return x if n == 1 else apply(vm.MUL, *_halves(product, n, x)[:2])


@cache
def highest(x: Term, n: int) -> Term:
    return x if n == 1 else apply(vm.GREATEST, *_halves(highest, n, x)[:2])


@cache
def lowest(x: Term, n: int) -> Term:
    return x if n == 1 else apply(vm.LEAST, *_halves(lowest, n, x)[:2])


@cache
def mean(x: Term, n: int) -> Term:
    if n == 1:
        return x
    older, newer, _, b = _halves(mean, n, x)
    return apply(vm.BLEND, older, newer, constant=b / n)


@cache
def comoment(x: Term, y: Term, n: int) -> Term:
    """The sum of products of distances from the means, merged as by Chan, Golub and LeVeque."""
    if n == 1:
        return number(0)
    older, newer, a, b = _halves(comoment, n, x, y)
    if x is y:
        return apply(vm.SQUARES, older, newer, *_halves(mean, n, x)[:2], constant=a * b / n)
    return apply(vm.COMOMENT, older, newer, *_halves(mean, n, x)[:2], *_halves(mean, n, y)[:2], constant=a * b / n)


@cache
def trend(x: Term, n: int) -> Term:
    """The co-moment of x with time."""
    if n == 1:
        return number(0)
    older, newer, a, b = _halves(trend, n, x)
    return apply(vm.COMOMENT, older, newer, *_halves(mean, n, x)[:2], 0, 1, constant=a * b / 2)


@cache
def moment(x: Term, order: int, n: int) -> Term:
    """The sum of third or fourth powers of distances from the mean, merged as by Pebay."""
    if n == 1:
        return number(0)
    older, newer, a, b = _halves(lambda x, n: moment(x, order, n), n, x)
    (mean_a, mean_b, *_), (square_a, square_b, *_) = _halves(mean, n, x), _halves(comoment, n, x, x)
    gap = mean_b - mean_a
    if order == 3:
        return older + newer + gap * (gap * gap * (a * b * (a - b) / n**2) + (square_b * a - square_a * b) * (3 / n))
    cube_a, cube_b, *_ = _halves(lambda x, n: moment(x, 3, n), n, x)
    even = gap * gap * (a * b * (a * a - a * b + b * b) / n**3) + (square_b * a**2 + square_a * b**2) * (6 / n**2)
    return older + newer + gap * (gap * even + (cube_b * a - cube_a * b) * (4 / n))


@cache
def place_of(x: Term, high: bool, n: int) -> Term:
    """Where the window's extreme is, from 1 at its oldest row. The earliest of equals wins."""
    if n == 1:
        return number(1)
    older, newer, a, _ = _halves(lambda x, n: place_of(x, high, n), n, x)
    extremes = _halves(highest, n, x)[:2] if high else _halves(lowest, n, x)[1::-1]
    return apply(vm.PICK, *extremes, older, newer, constant=a)


def scanned(op: int, x: Term, n: int, *others: Term, constant: float = 0.0) -> Term:
    """An instruction that reads every row of its window. For a quantile, the mean passes on the window's nulls."""
    oldest = _term(REF, (x,), n - 1, 0.0, None)
    result = apply(op, oldest, *others, window=n, constant=constant)
    return result + mean(x, n) * 0 if op == vm.QUANTILE else result
