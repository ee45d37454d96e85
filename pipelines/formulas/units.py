"""Inferring a formula's unit, and converting between adjusted and traded units.

Formulas read adjusted series, so that a window across a split makes no jump. Adjusted units are arbitrary, though: they
depend on the first stored bar. So whatever is sensitive to the level of a price, such as a threshold or a rank across
symbols, is worked out in the units in which that bar was traded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from featurestore.plugin import FACTORS, Degree

from . import terms, vm
from .inputs import Named
from .operators import COMPARISONS, OPERATORS
from .terms import Term

UNITLESS: Degree = (0, 0)
# Operators that pass on an offset to their input, and operators that an offset does not affect.
KEEP_OFFSET = {
    "ref", "mean", "wma", "max", "min", "med", "median", "quantile", "greater", "less", "where", "if", "fillna", "clip",
}  # fmt: skip
IGNORE_OFFSET = {
    "delta", "var", "std", "skew", "kurt", "mad", "rank", "slope", "rsquare", "resi", "cov", "corr", "idxmax", "idxmin",
    "count", "isnull",
}  # fmt: skip


@dataclass(frozen=True)
class Quantity:
    """A term with its unit.

    Attributes
    ----------
    term : Term
    degree : tuple of float, or None
        Its powers of price and of shares. None for a plain number, which fits any unit.
    logged : tuple of float
        The degree of what it is the logarithm of. A change of units then shows as an offset, not as a scale.
    """

    term: Term
    degree: Degree | None = None
    logged: Degree = UNITLESS


def traded(quantity: Quantity) -> Quantity:
    """Return a quantity in each bar's own traded units."""
    return Quantity(_restated(quantity, UNITLESS, UNITLESS).term, UNITLESS)


def apply(name: str, series: Sequence[Quantity], *numbers: float) -> Quantity:
    """Apply an operator to its `series` and its plain `numbers`, such as a window, and infer the result's unit."""
    operator = OPERATORS[name]
    condition, operands = (series[:1], series[1:]) if name in ("where", "if") else ([], series)
    operands, logged = _with_offsets_settled(name, operands, numbers)
    if operator.rule == "same" or name in COMPARISONS:  # In `close - 5` and `close > 5`, 5 is that day's dollars.
        unit = next((x.degree for x in operands if x.degree and any(x.degree)), None)
        operands = [_restated(x, unit, x.logged) if unit else x for x in operands]
    elif name == "exp" or (operator.rule == "power" and operands[1].term.op != vm.CONSTANT):
        operands = [_restated(x, UNITLESS, x.logged) for x in operands]
    term = operator.build(*(x.term for x in (*condition, *operands)), *numbers)
    if all(x.degree is None for x in series):
        return Quantity(term)
    if name == "log":
        return Quantity(term, UNITLESS, operands[0].degree or UNITLESS)
    if name == "exp":
        return Quantity(term, operands[0].logged)
    return Quantity(term, _degree(name, operands, numbers), logged)


def _degree(name: str, operands: Sequence[Quantity], numbers: Sequence[float]) -> Degree:
    degrees = [x.degree or UNITLESS for x in operands]
    match OPERATORS[name].rule:
        case "same":
            return next((degree for degree in degrees if any(degree)), UNITLESS)
        case "power":
            return _weighted(degrees, [operands[1].term.constant])
        case "compound":
            return _weighted(degrees, numbers)
        case rule:
            powers = {"product": (1, 1), "quotient": (1, -1), "square": (2,), "root": (0.5,), "none": ()}[rule]
            return _weighted(degrees, powers)


def _with_offsets_settled(
    name: str, operands: Sequence[Quantity], numbers: Sequence[float]
) -> tuple[Sequence[Quantity], Degree]:
    """Return the operands, restated where the operator cannot carry a logarithm's offset, and the result's offset."""
    offsets = [x.logged for x in operands]
    if not any(map(any, offsets)) or name in IGNORE_OFFSET or name == "exp":
        return operands, UNITLESS
    constants = [x.term.constant if x.term.op == vm.CONSTANT else None for x in operands]
    if not any(any(x.degree or UNITLESS) for x in operands):
        match name, constants:
            case "add" | "sub", _:
                return operands, _weighted(offsets, (1, 1 if name == "add" else -1))
            case "sum", _:
                return operands, _weighted(offsets, numbers)
            case "mul", [float(scale), _] | [_, float(scale)]:
                return operands, _weighted(offsets, (scale, scale))
            case "div", [_, float(scale)] if scale:
                return operands, _weighted(offsets, [1 / scale])
        if name in KEEP_OFFSET or name in COMPARISONS:
            common = next(filter(any, offsets))
            return [_restated(x, UNITLESS, common) for x in operands], common if name in KEEP_OFFSET else UNITLESS
    return [traded(x) if any(x.logged) else x for x in operands], UNITLESS


def _restated(quantity: Quantity, degree: Degree, logged: Degree) -> Quantity:
    """Return the quantity that has the given unit, and the same value as this one in each bar's traded units."""
    term, scale = quantity.term, _weighted([degree, quantity.degree or UNITLESS], (1, -1))
    if any(scale) and term is not terms.number(0):
        shrinks = max(scale) <= 0  # Dividing is exact more often than multiplying by a reciprocal.
        term = term / _factor(_weighted([scale], [-1])) if shrinks else term * _factor(scale)
    if any(offset := _weighted([quantity.logged, logged], (1, -1))):
        term = term - terms.apply(vm.LOG, _factor(offset))
    return Quantity(term, degree, logged)


def _factor(degree: Degree) -> Term:
    """Return adjusted over traded units, for a quantity of some degree."""
    factors = (terms.leaf(Named(name)) for name in FACTORS.values())
    powers = [terms.power(x, terms.number(power)) for x, power in zip(factors, degree, strict=True) if power]
    return reduce(Term.__mul__, powers)


def _weighted(degrees: Sequence[Degree], weights: Sequence[float]) -> Degree:
    price, shares = (
        sum(weight * degree[axis] for weight, degree in zip(weights, degrees, strict=False)) for axis in (0, 1)
    )
    return price, shares
