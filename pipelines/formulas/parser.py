"""From a formula's syntax tree to a `Value`, by resolving each name and call.

`syntax.py` and `alpha101.py` read the text, `units.py` infers the unit, and `values.py` collects the dependencies.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from featurestore.plugin import (
    DEGREES,
    Context,
    CrossSectionNeeds,
    FeaturestoreError,
    canonical,
    cross_sections_of,
    hash_values,
    made_up_bars,
    unknown,
)

from ..indicators import by_name, families
from . import alpha101, periods, syntax, terms, traps, units
from .calendar_fields import CALENDAR_FIELDS, calendar_field
from .cross_sections import STATISTICS, CrossSectional
from .frequencies import FREQUENCY_OPERATORS, over_period
from .inputs import IndicatorCall, Named, OtherSymbol, TalibCall
from .operators import OPERATORS
from .split_checks import with_split_checks
from .syntax import MAX_DEPTH, MAX_LENGTH, MAX_WINDOW, SIGNS, FormulaError
from .units import UNITLESS, Quantity
from .values import POINTWISE, Value, derived, nested

MAX_NESTING, MAX_EXPOSURES = 30, 100
DIALECTS = {"native": syntax.read, "alpha101": alpha101.read}
SECTIONS = {f"{group}_{name}": (name, group == "sector") for group in ("cs", "sector") for name in STATISTICS}


def parse(name: str, text: str, context: Context, known: Mapping[str, Value], dialect: str | None = None) -> Value:
    """Parse one formula.

    Parameters
    ----------
    name, text : str
        The formula's name, for messages, and its text.
    context : Context
        Finds the columns that it names.
    known : mapping of str to Value
        The earlier formulas, which it may name.
    dialect : {"native", "alpha101"}, optional

    Returns
    -------
    Value
        In adjusted units if it is a price or a number of shares, and otherwise in traded units.
    """
    if (dialect := dialect or "native") not in tuple(DIALECTS):
        raise unknown("dialect", str(dialect), DIALECTS)
    if not isinstance(text, str) or len(text) > MAX_LENGTH:
        raise FeaturestoreError(f"The formula {name} must be text of at most {MAX_LENGTH:,} characters; split it.")
    source = syntax.cleaned(text)
    try:
        value = _Resolver(context, known, dialect == "alpha101").value(DIALECTS[dialect](source), 0)
    except FormulaError as error:
        start, message = len(source.encode()[: error.offset].decode(errors="ignore")), str(error)
    except RecursionError, MemoryError, ValueError:
        start, message = 0, "This is nested too deeply to read; split it into named formulas."
    else:
        return value if value.degree in DEGREES.values() and not any(value.quantity.logged) else value.traded()
    raise FeaturestoreError(
        f"In the formula {name}, at character {start + 1} ({source[start : start + 30]!r}): {message}"
    )


@dataclass(frozen=True)
class _Resolver:
    context: Context
    known: Mapping[str, Value]
    is_alpha101: bool

    def value(self, node: ast.expr, depth: int) -> Value:
        if depth > MAX_DEPTH:
            raise FormulaError(node, f"This is nested over {MAX_DEPTH} deep; split it into named formulas.")
        try:
            value = self._value(node, depth + 1)
        except FeaturestoreError as error:
            raise FormulaError(node, error) from None
        if value.term.reach > 5 * MAX_WINDOW or value.nesting > MAX_NESTING:
            raise FormulaError(
                node,
                f"This reads over {5 * MAX_WINDOW:,} bars, or nests over {MAX_NESTING} cross-sections; simplify it.",
            )
        return value

    def _value(self, node: ast.expr, depth: int) -> Value:
        def values(*nodes: ast.expr) -> list[Value]:
            return [self.value(child, depth) for child in nodes]

        if name := syntax.dotted_name(node):
            return self.known.get(name) or self._column(name)
        match node:
            case ast.Constant(value=int() | float()) | ast.UnaryOp(ast.USub(), ast.Constant()):
                return _number(syntax.literal(node))
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return _apply("sub" if isinstance(sign, ast.USub) else "add", [_number(0), *values(operand)])
            case ast.UnaryOp(sign, operand):
                return _apply(SIGNS[type(sign)], values(operand))
            case ast.BinOp(op=ast.BitXor()):
                raise FormulaError(node, 'Write a power as x ** 2, or give dialect="alpha101".')
            case ast.BinOp(left, sign, right) if type(sign) in SIGNS:
                return _apply(SIGNS[type(sign)], with_split_checks([left, right], values(left, right), self.context))
            case ast.BoolOp(sign, operands):
                return reduce(lambda a, b: _apply(SIGNS[type(sign)], [a, b]), values(*operands))
            case ast.Compare(left, _, rights) if any(
                isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr) for side in (left, *rights)
            ):
                raise FormulaError(node, "& and | bind tighter than a comparison; write `and` and `or`.")
            case ast.Compare(left, signs, rights) if all(type(sign) in SIGNS for sign in signs):
                sides = with_split_checks([left, *rights], values(left, *rights), self.context)
                tests = [_apply(SIGNS[type(sign)], sides[at : at + 2]) for at, sign in enumerate(signs)]
                return reduce(lambda a, b: _apply("and", [a, b]), tests)
            case ast.IfExp(test, yes, no):
                return _apply("where", values(test, yes, no))
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node, depth)
            case ast.Attribute(ast.Call(func=ast.Name(id=name)) as call, output):
                return self._talib(name, call, depth, output)
        raise FormulaError(node, "A formula holds only numbers, features, arithmetic, comparisons and operator calls.")

    def _column(self, name: str) -> Value:
        if self.is_alpha101 and (meaning := alpha101.meaning(name)):
            return parse(name, meaning, self.context, {})
        if name in CALENDAR_FIELDS and not self.context.has_column(name):
            return calendar_field(name)
        try:
            feature = self.context.feature(name)
        except FeaturestoreError:
            if self.is_alpha101 and name == "cap":
                raise FeaturestoreError(alpha101.NO_CAP) from None
            raise
        return Value(
            Quantity(terms.leaf(Named(name)), DEGREES[feature.unit]),
            feature.lookback,
            frozenset([name]),
            feature.scope == "date",
            cross_sections=cross_sections_of([feature]),
            tail=feature.tail,
        )

    def _call(self, name: str, call: ast.Call, depth: int) -> Value:
        ours = name.lower()
        if ours in periods.USAGE:
            return periods.period_operator(ours, call, self.context)
        if ours in ("ln", "log10") and len(call.args) == 1 and not call.keywords:
            natural = _apply("log", [self.value(call.args[0], depth)])
            return natural if ours == "ln" else _apply("div", [natural, _number(math.log(10))])
        is_ours = ours in OPERATORS or ours in SECTIONS or ours in FREQUENCY_OPERATORS or ours == "of"
        may_be_talib = not is_ours or (call.keywords and name.isupper())
        if may_be_talib and name.upper() in by_name.function_groups():
            return self._talib(name, call, depth)
        if call.keywords:
            raise FormulaError(call.keywords[0], f"{name} takes its arguments by position.")
        if ours in SECTIONS:
            return self._statistic(*SECTIONS[ours], call, depth)
        if ours in ("neutralize", "neutralise"):
            return self._neutralize(call, depth)
        if ours in FREQUENCY_OPERATORS:
            if len(call.args) != 1:
                raise FormulaError(call, f"Write it as {ours}(x), with one series.")
            return over_period(ours, self.value(call.args[0], depth))
        if ours == "of":
            return self._other_symbol(call, depth)
        if ours not in OPERATORS:
            if ours in alpha101.FUNCTIONS:
                raise FormulaError(call, f'{name} is Alpha101\'s spelling; give dialect="alpha101".')
            extra = [*FREQUENCY_OPERATORS, *(alpha101.FUNCTIONS if self.is_alpha101 else ())]
            functions = sorted(by_name.function_groups())
            raise unknown("operator", name, [*functions, *OPERATORS, *SECTIONS, "ema", "of", "neutralize", *extra])
        if ours in traps.ELEMENTWISE and len(call.args) == 2 and syntax.number(call.args[1]) is None:
            sides = [self.value(node, depth) for node in call.args]
            if sides[1].degree is None:  # `max(close, 2 * 10)` looks like a window.
                raise FormulaError(call.args[1], "This must be a plain number.")
            return _apply(traps.ELEMENTWISE[ours], sides)
        return self._operator(name, call, depth)

    def _operator(self, name: str, call: ast.Call, depth: int) -> Value:
        operator = OPERATORS[name.lower()]
        traps.check_operator(name.lower(), call)
        wanted = ["x", "y", "z"][: operator.series] + ["bars"] * (operator.shortest is not None)
        wanted += ["share"] * operator.takes_share
        if len(call.args) != len(wanted):
            raise FormulaError(call, f"Write it as {name}({', '.join(wanted)}).")
        numbers: list[float] = []
        if operator.shortest is not None:
            numbers.append(syntax.window(call.args[operator.series], operator.shortest))
        if operator.takes_share:
            numbers.append(syntax.share(call.args[-1], 1))
        return _apply(name.lower(), [self.value(node, depth) for node in call.args[: operator.series]], *numbers)

    def _statistic(self, statistic: str, by_sector: bool, call: ast.Call, depth: int) -> Value:
        if not 1 <= len(call.args) <= 1 + (statistic == "winsorize"):
            raise FormulaError(
                call, "A cross-section takes one series; winsorize also takes the share to cut from each tail."
            )
        tail = syntax.share(call.args[1], 0.5) if call.args[1:] else 0.01
        return _cross_section(statistic, [self.value(call.args[0], depth)], by_sector, tail)

    def _neutralize(self, call: ast.Call, depth: int) -> Value:
        if not 2 <= len(call.args) <= 1 + MAX_EXPOSURES:
            raise FormulaError(
                call, f"Write it as neutralize(x, sector, log(amount)), with 1 to {MAX_EXPOSURES} things to remove."
            )
        exposures = [node for node in call.args[1:] if syntax.dotted_name(node) not in ("sector", "sectors")]
        series = [self.value(node, depth) for node in (call.args[0], *exposures)]
        return _cross_section("residual", series, by_sector=len(series) < len(call.args))

    def _other_symbol(self, call: ast.Call, depth: int) -> Value:
        match call.args:
            case [ast.Constant(value=str(symbol)), series] if symbol.strip():
                inner, symbol = self.value(series, depth), canonical(symbol)
                other = OtherSymbol(symbol, inner.term, self._state_name(call))
                value = derived(Quantity(terms.leaf(other), UNITLESS), [inner], None, tail=1)
                return nested(value, across=True, symbols=value.symbols | {symbol})
        raise FormulaError(call, "Write it as of('^GSPC', close).")

    def _talib(self, name: str, call: ast.Call, depth: int, output: str | None = None) -> Value:
        usual, keys, outputs = by_name.signature(name)
        traps.check_talib(name, call, usual)
        if not len(usual) <= len(call.args) <= len(usual) + len(keys):
            raise FormulaError(call, f"Write it as {name}({', '.join([*usual, *keys])}); the numbers have defaults.")
        if output not in outputs and (output or len(outputs) > 1):
            raise FormulaError(call, f"Name one of its outputs, as in {name}(...).{outputs[0]}: {', '.join(outputs)}.")
        inputs = [self.value(node, depth) for node in call.args[: len(usual)]]
        if by_name.function_groups()[name.upper()] == "Math Transform":  # floor(close) is of the traded price.
            inputs = [value.traded() for value in inputs]
        given = dict(zip(keys, call.args[len(usual) :], strict=False))
        given |= {str(key.arg): key.value for key in call.keywords}
        parameters = {key: syntax.literal(node) for key, node in given.items()}
        number, arguments = outputs.index(output) if output else 0, tuple(value.term for value in inputs)
        function = by_name.bind(name, parameters, number)
        term, tail = terms.leaf(TalibCall(function.definition, arguments, function.call)), None
        if ours := families.for_talib(name.upper(), function.parameters, number):
            indicator, period = ours
            term = terms.leaf(IndicatorCall(indicator, period, arguments, self._state_name(call)))
            tail = indicator.earlier_rows(period)
        degree = function.degree([value.degree or UNITLESS for value in inputs])
        logged = inputs[0].quantity.logged
        logged = logged if any(logged) and _keeps_offset(function) else UNITLESS
        return nested(derived(Quantity(term, degree, logged), inputs, None, tail))

    def _state_name(self, call: ast.Call) -> str:
        """Name what a call carries from one frame to the next, alike in every process."""
        return hash_values(self.context.table, self.is_alpha101, ast.dump(call))


def _number(value: float) -> Value:
    return Value(Quantity(terms.number(value)))


def _apply(name: str, series: Sequence[Value], *numbers: float) -> Value:
    earlier_bars = int(numbers[0]) - (name not in ("ref", "delta")) if numbers else 0
    return derived(units.apply(name, [value.quantity for value in series], *numbers), series, earlier_bars)


def _cross_section(statistic: str, series: Sequence[Value], by_sector: bool, tail: float = 0.0) -> Value:
    inner = derived(series[0].quantity, series)
    level = 1 + max((section.level for section in (inner.cross_sections or POINTWISE).sections), default=0)
    section = CrossSectional(statistic, tuple(value.traded().term for value in series), by_sector, tail, level)
    cross_sections = CrossSectionNeeds.of([inner.cross_sections, CrossSectionNeeds((section,))])
    quantity = Quantity(terms.leaf(section), UNITLESS)
    return nested(
        inner, quantity=quantity, cross_sections=cross_sections, across=True, sectors=inner.sectors or by_sector
    )


def _keeps_offset(function: by_name.Bound) -> bool:
    """Say whether adding a number to a TA-Lib function's inputs adds it to the output, as for a moving average."""
    bars = made_up_bars()
    shifted = function.call(*(bars.get(name, bars["close"]) + 1 for name in function.usual))
    return bool(np.allclose(shifted, function.trial() + 1, equal_nan=True))
