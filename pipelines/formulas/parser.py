"""From a formula's text to a term, its unit and its look-back. Python's parser reads it; nothing evaluates it."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import talib

from featurestore.builder.plugins.context import Context, widest
from featurestore.builder.plugins.features import DEGREES, Crossing, Degree, crossing_of, unit_for
from featurestore.errors import FeaturestoreError, unknown
from featurestore.market.symbols import canonical
from featurestore.store.manifest import FACTORS, Unit

from ..indicators import by_name
from . import machine as m
from . import terms
from .leaves import ACROSS, Across, Named, Other, Recursive
from .operators import COMPARISONS, OPERATORS, Operator
from .terms import Term

MAX_LENGTH, MAX_DEPTH, MAX_WINDOW, MAX_SECTIONS = 10_000, 150, 20_000, 30
POINTWISE = Crossing()
SIGNS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "power", ast.Gt: "gt", ast.GtE: "ge",
    ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne", ast.And: "and", ast.BitAnd: "and", ast.Or: "or",
    ast.BitOr: "or", ast.Not: "not", ast.Invert: "not",
}  # fmt: skip


@dataclass(frozen=True)
class Value:
    """`degree` is its power of price and of shares; None for a number, which fits any unit.

    `nesting` counts the cross-sections and TA-Lib calls inside it, and `across` says if it reads other symbols.
    `logged` is the degree of what it is the logarithm of, which shows as an offset rather than a scale.
    """

    term: Term
    degree: Degree | None = None
    lookback: int | None = 0
    inputs: frozenset[str] = frozenset()
    across: bool = False
    nesting: int = 0
    logged: Degree = (0, 0)
    crossing: Crossing | None = POINTWISE
    symbols: frozenset[str] = frozenset()
    sectors: bool = False

    @property
    def unit(self) -> Unit:
        return unit_for(self.degree)

    def traded(self) -> "Value":
        """In each bar's own traded units: the only form in which different symbols compare."""
        term = self.term / _factor(self.degree) if self.degree and any(self.degree) else self.term
        term = term - terms.apply(m.LOG, _factor(self.logged)) if any(self.logged) else term
        return replace(self, term=term, degree=(0, 0), logged=(0, 0))


def _factor(degree: Degree) -> Term:
    """Adjusted over traded units, for a value of some degree."""
    leaves = (terms.leaf(Named(name)) for name in FACTORS.values())
    powers = [
        x if power == 1 else terms.apply(m.POWER, x, power) for x, power in zip(leaves, degree, strict=True) if power
    ]
    return reduce(Term.__mul__, powers)


class Misplaced(Exception):
    def __init__(self, node: ast.AST, message: object) -> None:
        super().__init__(str(message))
        self.node = node


def parse(name: str, text: str, context: Context, known: Mapping[str, Value]) -> Value:
    """`known` are the earlier formulas, which this one may name."""
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise FeaturestoreError(f"The formula {name} must be text of at most {MAX_LENGTH:,} characters; split it.")
    source = re.sub(r"\$(?=\w)", "", " ".join(text.split()))  # Qlib writes $close.
    try:
        value = _Parser(context, known).value(ast.parse(source, mode="eval").body, 0)
    except Misplaced as error:
        start, message = len(source.encode()[: getattr(error.node, "col_offset", 0)].decode()), str(error)
    except SyntaxError as error:
        start, message = max((error.offset or 1) - 1, 0), f"This is not a valid formula ({error.msg}); mend it."
    except (RecursionError, MemoryError, ValueError):
        start, message = 0, "This is nested too deeply to read; split it into named formulas."
    else:
        return value if value.degree in DEGREES.values() and not any(value.logged) else value.traded()
    raise FeaturestoreError(
        f"In the formula {name}, at character {start + 1} ({source[start : start + 30]!r}): {message}"
    )


@dataclass(frozen=True)
class _Parser:
    context: Context
    known: Mapping[str, Value]

    def value(self, node: ast.expr, depth: int) -> Value:
        if depth > MAX_DEPTH:
            raise Misplaced(node, f"This is nested over {MAX_DEPTH} deep; split it into named formulas.")
        try:
            value = self._value(node, depth + 1)
        except FeaturestoreError as error:
            raise Misplaced(node, error) from None
        if value.term.reach > 5 * MAX_WINDOW or value.nesting > MAX_SECTIONS:
            raise Misplaced(
                node,
                f"This reads over {5 * MAX_WINDOW:,} bars, or nests over {MAX_SECTIONS} cross-sections; simplify it.",
            )
        return value

    def _value(self, node: ast.expr, depth: int) -> Value:
        def values(*nodes: ast.expr) -> list[Value]:
            return [self.value(child, depth) for child in nodes]

        match node:
            case ast.Constant(value=int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant()):
                return Value(terms.number(_literal(node)))
            case ast.Name(id=name):
                return self.known.get(name) or self._feature(name)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return _apply(
                    "sub" if isinstance(sign, ast.USub) else "add", [Value(terms.number(0)), *values(operand)]
                )
            case ast.UnaryOp(sign, operand):
                return _apply(SIGNS[type(sign)], values(operand))
            case ast.BinOp(left, sign, right) if type(sign) in SIGNS:
                return _apply(SIGNS[type(sign)], values(left, right))
            case ast.BoolOp(sign, operands):
                return reduce(lambda a, b: _apply(SIGNS[type(sign)], [a, b]), values(*operands))
            case ast.Compare(left, _, rights) if any(
                isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr) for side in (left, *rights)
            ):
                raise Misplaced(node, "& and | bind tighter than a comparison; write `and` and `or`.")
            case ast.Compare(left, signs, rights) if all(type(sign) in SIGNS for sign in signs):
                sides = values(left, *rights)
                tests = [_apply(SIGNS[type(sign)], sides[at : at + 2]) for at, sign in enumerate(signs)]
                return reduce(lambda a, b: _apply("and", [a, b]), tests)
            case ast.IfExp(test, yes, no):
                return _apply("where", values(test, yes, no))
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node, depth)
            case ast.Attribute(ast.Call(func=ast.Name(id=name)) as call, output):
                return self._talib(name, call, depth, output)
        raise Misplaced(node, "A formula holds only numbers, features, arithmetic, comparisons and operator calls.")

    def _feature(self, name: str) -> Value:
        feature = self.context.feature(name)
        return Value(
            terms.leaf(Named(name)),
            DEGREES[feature.unit],
            feature.lookback,
            frozenset([name]),
            feature.scope == "date",
            crossing=crossing_of([feature]),
        )

    def _call(self, name: str, call: ast.Call, depth: int) -> Value:
        ours = name.lower()
        if (name in talib.get_functions() and (ours not in OPERATORS or call.keywords)) or ours == "ema":
            return self._talib(name, call, depth)
        if call.keywords:
            raise Misplaced(call.keywords[0], f"{name} takes its arguments by position.")
        group, _, statistic = ours.partition("_")
        if group in ("cs", "sector") and statistic in ACROSS:
            return self._across(statistic, group == "sector", call, depth)
        if ours == "of":
            return self._other(call, depth)
        if ours not in OPERATORS:
            if name.upper() in talib.get_functions():
                return self._talib(name, call, depth)
            sections = [f"{group}_{statistic}" for group in ("cs", "sector") for statistic in ACROSS]
            raise unknown("operator", name, [*talib.get_functions(), *OPERATORS, *sections, "ema", "of"])
        operator = OPERATORS[ours]
        wanted = (
            ["x", "y", "z"][: operator.series]
            + ["bars"] * (operator.shortest is not None)
            + ["share"] * operator.takes_share
        )
        if len(call.args) != len(wanted):
            raise Misplaced(call, f"Write it as {name}({', '.join(wanted)}).")
        extras: list[float] = [_window(call.args[operator.series], operator)] if "bars" in wanted else []
        extras += [_share(call.args[-1], 1)] if operator.takes_share else []
        return _apply(ours, [self.value(node, depth) for node in call.args[: operator.series]], *extras)

    def _across(self, statistic: str, by_sector: bool, call: ast.Call, depth: int) -> Value:
        if not 1 <= len(call.args) <= 1 + (statistic == "winsorize"):
            raise Misplaced(
                call, "A cross-section takes one series; winsorize also takes the share to cut from each tail."
            )
        inner, tail = self.value(call.args[0], depth).traded(), _share(call.args[1], 0.5) if call.args[1:] else 0.01
        level = 1 + max((section.level for section in (inner.crossing or POINTWISE).sections), default=0)
        section = Across(statistic, inner.term, by_sector, tail, level)
        return replace(
            inner,
            term=terms.leaf(section),
            crossing=Crossing.of([inner.crossing, Crossing((section,))]),
            across=True,
            sectors=inner.sectors or by_sector,
            nesting=inner.nesting + 1,
        )

    def _other(self, call: ast.Call, depth: int) -> Value:
        match call.args:
            case [ast.Constant(value=str(symbol)), series] if symbol.strip():
                inner = self.value(series, depth)
                symbol = canonical(symbol)
                term = terms.leaf(Other(symbol, inner.term))
                crossing = Crossing.of([inner.crossing], lagged=True)
                return Value(
                    term,
                    (0, 0),
                    None,
                    inner.inputs,
                    True,
                    inner.nesting + 1,
                    crossing=crossing,
                    symbols=inner.symbols | {symbol},
                    sectors=inner.sectors,
                )
        raise Misplaced(call, "Write it as of('^GSPC', close).")

    def _talib(self, name: str, call: ast.Call, depth: int, output: str | None = None) -> Value:
        usual, keys, outputs = by_name.signature(name)
        if not len(usual) <= len(call.args) <= len(usual) + len(keys):
            raise Misplaced(call, f"Write it as {name}({', '.join([*usual, *keys])}); the numbers have defaults.")
        if output not in outputs and (output or len(outputs) > 1):
            raise Misplaced(call, f"Name one of its outputs, as in {name}(...).{outputs[0]}: {', '.join(outputs)}.")
        inputs = [self.value(node, depth) for node in call.args[: len(usual)]]
        given = dict(zip(keys, call.args[len(usual) :], strict=False)) | {
            str(key.arg): key.value for key in call.keywords
        }
        parameters = {key: _literal(node) for key, node in given.items()}
        function = by_name.bind(name, parameters, outputs.index(output) if output else 0)
        degree = function.degree([value.degree or (0, 0) for value in inputs])
        term = terms.leaf(Recursive(function.definition, tuple(value.term for value in inputs), function.call))
        joined = _joined(term, degree, inputs, 0)
        crossing = Crossing.of([joined.crossing], lagged=True)
        return replace(joined, lookback=None, nesting=joined.nesting + 1, crossing=crossing)


def _literal(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(value) | float(value)) if abs(value) < 1e300:
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant() as inner):
            return -_literal(inner)
    raise Misplaced(node, "This must be a plain number.")


def _window(node: ast.expr, operator: Operator) -> int:
    if (bars := _literal(node)) < 0:
        raise Misplaced(node, "A negative lag would read the future; only labels may, such as fs.Return(5).")
    if bars != int(bars) or not (operator.shortest or 0) <= bars <= MAX_WINDOW:
        raise Misplaced(node, f"The number of bars must be whole, from {operator.shortest} to {MAX_WINDOW:,}.")
    return int(bars)


def _share(node: ast.expr, most: float) -> float:
    if not 0 <= (share := _literal(node)) <= most:
        raise Misplaced(node, f"This share must be from 0 to {most}.")
    return float(share)


def _apply(name: str, series: Sequence[Value], *extras: float) -> Value:
    operator = OPERATORS[name]
    if operator.rule == "same" or name in COMPARISONS:  # In `close - 5` and `close > 5`, 5 is that day's dollars.
        first = name in ("where", "if")
        unit = next((value.degree for value in series[first:] if value.degree and any(value.degree)), None)
        series = [*series[:first], *(_in_units(value, unit) if unit else value for value in series[first:])]
    own = 0 if not extras else int(extras[0]) - (name not in ("ref", "delta"))
    value = _joined(operator.build(*(value.term for value in series), *extras), _degree(name, series), series, own)
    return replace(value, logged=_logged(name, series))


def _in_units(value: Value, unit: Degree) -> Value:
    """A unitless number or series that meets a price is taken for a traded price."""
    if any(value.degree or ()) or value.term is terms.number(0):
        return value
    return replace(value, term=value.term * _factor(unit), degree=unit)


def _logged(name: str, series: Sequence[Value]) -> Degree:
    if name == "log":
        return series[0].degree or (0, 0)
    if name in ("add", "sub"):
        (a, b), (c, d), sign = series[0].logged, series[1].logged, 1 if name == "add" else -1
        return a + sign * c, b + sign * d
    return series[0].logged if name in ("ref", "mean", "wma", "max", "min", "med", "median", "quantile") else (0, 0)


def _joined(term: Term, degree: Degree | None, series: Sequence[Value], own: int) -> Value:
    lookback = widest(value.lookback for value in series)
    inputs = frozenset().union(*(value.inputs for value in series))
    across, nesting = any(value.across for value in series), max(value.nesting for value in series)
    crossing = Crossing.of((value.crossing for value in series), lagged=own > 0)
    return Value(
        term,
        degree,
        None if lookback is None else lookback + own,
        inputs,
        across,
        nesting,
        crossing=crossing,
        symbols=frozenset().union(*(value.symbols for value in series)),
        sectors=any(value.sectors for value in series),
    )


def _degree(name: str, series: Sequence[Value]) -> Degree | None:
    rule = OPERATORS[name].rule
    if all(value.degree is None for value in series):
        return None
    if rule == "same":
        degrees = {value.degree for value in series[name in ("where", "if") :]} - {None}
        return degrees.pop() if len(degrees) == 1 else (0, 0)
    powers: Sequence[float] = {"product": (1, 1), "quotient": (1, -1), "square": (2,), "root": (0.5,), "none": ()}[rule]
    if name == "power" and series[1].term.op == m.CONSTANT:
        powers = (series[1].term.constant,)
    price, shares = (
        math.fsum(p * (v.degree or (0, 0))[axis] for p, v in zip(powers, series, strict=False)) for axis in (0, 1)
    )
    return price, shares
