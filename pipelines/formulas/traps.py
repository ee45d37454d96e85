"""Spellings that would run, but would not give what a reader expects. Each is refused with the right spelling."""

import ast
from collections.abc import Sequence

from .operators import COMPARISONS
from .syntax import FormulaError, dotted_name, number

ELEMENTWISE = {"max": "greater", "min": "less"}
POSITIONS = "counts from the first stored bar; idxmax(x, bars) and idxmin(x, bars) count within the window."
MISLEADING_TALIB = {
    "beta": "takes the market first, and prices, not returns. For returns r, such as close / ref(close, 1) - 1, "
    "write cov(r, of('^GSPC', r), 60) / var(of('^GSPC', r), 60).",
    "maxindex": POSITIONS,
    "minindex": POSITIONS,
    "minmaxindex": POSITIONS,
}


def check_operator(name: str, call: ast.Call) -> None:
    """Refuse a misleading call of one of the language's own operators."""
    numbers = [number(argument) for argument in call.args]
    match name, numbers:
        case "max" | "min", [_, bars] if bars is not None and (bars < 2 or bars != int(bars)):
            raise FormulaError(
                call,
                f"The number in {name}(x, bars) is a window of 2 bars or more; "
                f"to compare each value with {bars:g}, write {ELEMENTWISE[name]}(x, {bars:g}).",
            )
        case "rank", [_] | [_, 1]:
            raise FormulaError(
                call,
                "rank(x, bars) ranks within a window of 2 bars or more; "
                'to rank across symbols, write cs_rank(x), or give dialect="alpha101".',
            )
        case "count", [None, _] if _is_condition(call.args[0]):
            raise FormulaError(
                call, "count(x, bars) counts the values that are not null; to count true ones, write sum(x, bars)."
            )
        case "clip", [_, low, high] if low is not None and high is not None and low > high:
            raise FormulaError(call, f"The lower bound comes first; write clip(x, {high:g}, {low:g}).")


def check_talib(name: str, call: ast.Call, usual: Sequence[str]) -> None:
    """Refuse a misleading call of a TA-Lib function whose `usual` inputs are given."""
    if name.lower() in MISLEADING_TALIB:
        raise FormulaError(call, f"TA-Lib's {name.upper()} {MISLEADING_TALIB[name.lower()]}")
    given = [dotted_name(argument) or "" for argument in call.args[: len(usual)]]
    has_roles = name.lower() not in ("add", "sub", "mult", "div", "correl")
    if has_roles and given != list(usual) and sorted(given) == sorted(usual):
        raise FormulaError(call, f"Its inputs are in the wrong order; write {name}({', '.join(usual)}, ...).")


def _is_condition(node: ast.expr) -> bool:
    match node:
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not() | ast.Invert()):
            return True
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
            return True
        case ast.Call(func=ast.Name(id=name)):
            return name.lower() in (*COMPARISONS, "and", "or", "not", "isnull")
    return False
