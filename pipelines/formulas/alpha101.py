"""The spelling of Kakushadze's "101 Formulaic Alphas", read into the syntax tree of the native dialect.

Its operators are C's (``?:``, ``&&``, ``||``) with ``^`` for a power, so Python's parser cannot read it. Function names
ignore case, and windows are rounded down. A name that the paper does not define keeps its native meaning.
"""

import ast
import math
import re
from dataclasses import dataclass

from .syntax import FormulaError, dotted_name, number

TOKEN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|(?P<name>[^\W\d]\w*)|(?P<text>'[^']*'|\"[^\"]*\")"
    r"|\|\||&&|\*\*|[<>=!]=|\S"
)
# Each binary operator's precedence and meaning. A power groups to the right, and binds tighter than a leading minus.
BINARY = {
    "||": (1, "or"), "&&": (2, "and"), "==": (3, "eq"), "!=": (3, "ne"), "<": (4, "lt"), "<=": (4, "le"),
    ">": (4, "gt"), ">=": (4, "ge"), "+": (5, "add"), "-": (5, "sub"), "*": (6, "mul"), "/": (6, "div"),
    "^": (7, "power"), "**": (7, "power"),
}  # fmt: skip
POWER = 7
# Each function's native name and its arguments, where `d` is a window.
FUNCTIONS = {
    "rank": ("cs_rank", "x"), "scale": ("cs_scale", "x"), "indneutralize": ("sector_demean", "x, IndClass.sector"),
    "signedpower": ("signed_power", "x, a"), "delay": ("ref", "x, d"), "delta": ("delta", "x, d"),
    "correlation": ("corr", "x, y, d"), "covariance": ("cov", "x, y, d"), "decay_linear": ("wma", "x, d"),
    "ts_min": ("min", "x, d"), "ts_max": ("max", "x, d"), "ts_argmin": ("idxmin", "x, d"),
    "ts_argmax": ("idxmax", "x, d"), "ts_rank": ("rank", "x, d"), "sum": ("sum", "x, d"), "ts_sum": ("sum", "x, d"),
    "product": ("product", "x, d"), "ts_product": ("product", "x, d"), "stddev": ("std", "x, d"),
    "ts_stddev": ("std", "x, d"), "ts_mean": ("mean", "x, d"),
}  # fmt: skip
CLASSES = ("indclass.sector", "indclass.industry", "indclass.subindustry")
FIELDS = re.compile(r"open|high|low|close|volume|vwap|returns|cap|adv\d+", re.IGNORECASE)
NO_CAP = (
    "`cap` is the market value, which bars do not hold; add data with a column `cap`, "
    'or define it as an earlier formula, such as cap = "close * shares".'
)


def read(source: str) -> ast.expr:
    """Return the native syntax tree of a formula in Alpha101's spelling."""
    tokens = [
        _Token(found.lastgroup, found[0], len(source[: found.start()].encode())) for found in TOKEN.finditer(source)
    ]
    reader = _Reader([_Token("end", "", len(source.encode())), *reversed(tokens)])
    tree = reader.expression()
    reader.expect("")
    return tree


def meaning(name: str) -> str | None:
    """Return the native formula of a series that the paper names, or None if `name` is not one."""
    if average := re.fullmatch(r"adv(\d{1,9})", name):
        return f"mean(volume, {int(average[1])})"
    return "close / ref(close, 1) - 1" if name == "returns" else None


@dataclass(frozen=True)
class _Token:
    kind: str | None
    text: str
    offset: int


@dataclass(frozen=True)
class _Reader:
    """A precedence-climbing parser. The next token is the last of `tokens`."""

    tokens: list[_Token]

    def expression(self) -> ast.expr:
        test = self._binary(1)
        if not self._accept("?"):
            return test
        yes = self.expression()
        self.expect(":")
        return _call("where", [test, yes, self.expression()], test.col_offset)

    def expect(self, text: str) -> None:
        if not self._accept(text):
            wanted = repr(text) if text else "an operator or the end"
            raise FormulaError(self.tokens[-1].offset, f"This is not a valid formula (expected {wanted}); mend it.")

    def _accept(self, text: str) -> bool:
        return self.tokens[-1].text == text and bool(self.tokens.pop())

    def _binary(self, loosest: int) -> ast.expr:
        left, last = self._unary(), None
        while (found := BINARY.get(self.tokens[-1].text)) and found[0] >= loosest:
            (precedence, name), token = found, self.tokens.pop()
            if precedence == last == BINARY["<"][0]:
                raise FormulaError(token.offset, "Comparisons do not chain here; write (a < b) && (b < c).")
            left = _call(name, [left, self._binary(precedence + (precedence != POWER))], left.col_offset)
            last = precedence
        return left

    def _unary(self) -> ast.expr:
        signs = {"-": ast.USub, "+": ast.UAdd, "!": ast.Not}
        if (token := self.tokens[-1]).text not in signs:
            return self._atom()
        self.tokens.pop()
        return ast.UnaryOp(signs[token.text](), self._binary(POWER), col_offset=token.offset)

    def _atom(self) -> ast.expr:
        token = self.tokens.pop()
        if token.kind == "number":
            value = int(token.text) if token.text.isdecimal() and len(token.text) < 16 else float(token.text)
            return ast.Constant(value, col_offset=token.offset)
        if token.kind == "text":
            return ast.Constant(token.text[1:-1], col_offset=token.offset)
        if token.text == "(":
            inner = self.expression()
            self.expect(")")
            return inner
        if token.kind != "name":
            raise FormulaError(token.offset, "This is not a valid formula (expected a value); mend it.")
        node: ast.expr
        if self._accept("("):
            node = _translated(token.text, self._arguments(), token.offset)
        else:
            is_field = FIELDS.fullmatch(token.text) and self.tokens[-1].text != "."
            node = ast.Name(token.text.lower() if is_field else token.text, col_offset=token.offset)
        if self.tokens[-1].text == "." and self.tokens[-2].kind == "name":
            self.tokens.pop()
            node = ast.Attribute(node, self.tokens.pop().text, col_offset=token.offset)
        return node

    def _arguments(self) -> list[ast.expr]:
        arguments = [self.expression()]
        while self._accept(","):
            arguments.append(self.expression())
        self.expect(")")
        return arguments


def _translated(name: str, arguments: list[ast.expr], offset: int) -> ast.expr:
    """Return the native form of a call."""
    key = name.lower()
    if key in ("min", "max") and len(arguments) == 2 and (bars := number(arguments[1])) is not None:
        if bars >= 2:  # The paper defines min(x, d) as ts_min(x, d).
            return _translated(f"ts_{key}", arguments, offset)
        if bars < 1:
            return _call("less" if key == "min" else "greater", arguments, offset)
    if key == "scale" and len(arguments) == 2:
        return _call("mul", [_translated(key, arguments[:1], offset), arguments[1]], offset)
    if key not in FUNCTIONS:
        return _call(name, arguments, offset)

    native, signature = FUNCTIONS[key]
    if len(arguments) != len(signature.split(", ")):
        other = "; ts_rank(x, d) ranks within a window" if key == "rank" else ""
        raise FormulaError(offset, f"Write it as {name}({signature}){other}.")
    if key == "indneutralize":
        if (dotted_name(arguments[1]) or "").lower() not in CLASSES:
            raise FormulaError(arguments[1], "This must be IndClass.sector, IndClass.industry or IndClass.subindustry.")
        return _call(native, arguments[:1], offset)
    if signature.endswith("d") and (bars := number(arguments[-1])) is not None:
        arguments = [*arguments[:-1], ast.Constant(math.floor(bars), col_offset=arguments[-1].col_offset)]
        if native in ("min", "max") and math.floor(bars) == 1:
            return arguments[0]
    return _call(native, arguments, offset)


def _call(name: str, arguments: list[ast.expr], offset: int) -> ast.Call:
    return ast.Call(ast.Name(name), arguments, [], col_offset=offset)
