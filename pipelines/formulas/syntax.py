"""Reading a formula's text into a syntax tree. Python's parser reads it, and nothing ever evaluates it."""

import ast
import re

MAX_LENGTH, MAX_DEPTH, MAX_WINDOW = 10_000, 150, 20_000
SIGNS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "power", ast.Gt: "gt", ast.GtE: "ge",
    ast.Lt: "lt", ast.LtE: "le", ast.Eq: "eq", ast.NotEq: "ne", ast.And: "and", ast.BitAnd: "and", ast.Or: "or",
    ast.BitOr: "or", ast.Not: "not", ast.Invert: "not",
}  # fmt: skip


class FormulaError(Exception):
    """A fault in a formula. `offset` counts the bytes of its text before the fault."""

    def __init__(self, where: ast.AST | int, message: object) -> None:
        super().__init__(str(message))
        self.offset: int = where if isinstance(where, int) else getattr(where, "col_offset", 0)


def cleaned(text: str) -> str:
    """Return a formula on one line, without the dollar signs of Qlib's ``$close``."""
    return re.sub(r"\$(?=\w)", "", " ".join(text.split()))


def read(source: str) -> ast.expr:
    """Return the syntax tree of a formula in the native dialect."""
    try:
        return ast.parse(source, mode="eval").body
    except SyntaxError as error:
        cure = 'for ?:, && and ||, give dialect="alpha101"' if re.search(r"\?|&&|\|\|", source) else "mend it"
        offset = len(source[: max((error.offset or 1) - 1, 0)].encode())
        raise FormulaError(offset, f"This is not a valid formula ({error.msg}); {cure}.") from None


def dotted_name(node: ast.expr) -> str | None:
    """Return ``close`` or ``view.score`` as text, or None if the node is not a name."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(ast.Name(id=table), column):
            return f"{table}.{column}"
    return None


def number(node: ast.expr) -> float | None:
    """Return the value of a plain number, or None if the node is anything else."""
    match node:
        case ast.Constant(value=int(value) | float(value)) if abs(value) < 1e300:
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant() as inner) if (found := number(inner)) is not None:
            return -found
    return None


def literal(node: ast.expr) -> float:
    """Return the value of an argument that must be a plain number."""
    if (value := number(node)) is None:
        raise FormulaError(node, "This must be a plain number.")
    return value


def window(node: ast.expr, shortest: int) -> int:
    """Return the value of an argument that must be a number of bars."""
    if (bars := literal(node)) < 0:
        raise FormulaError(node, "A negative lag would read the future; only labels may, such as fs.Return(5).")
    if bars != int(bars) or not shortest <= bars <= MAX_WINDOW:
        raise FormulaError(node, f"The number of bars must be whole, from {shortest} to {MAX_WINDOW:,}.")
    return int(bars)


def share(node: ast.expr, most: float) -> float:
    """Return the value of an argument that must be a share from 0 to `most`."""
    if not 0 <= (value := literal(node)) <= most:
        raise FormulaError(node, f"This share must be from 0 to {most}.")
    return float(value)
