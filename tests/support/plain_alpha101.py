"""A plain pandas reading of Alpha101's operators, on panels of date by symbol. It shares no code with the product."""

import ast
import operator
import re

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

SIGNS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow, ast.Lt: operator.lt, ast.Gt: operator.gt, ast.Eq: operator.eq, ast.LtE: operator.le,
    ast.GtE: operator.ge, ast.BitOr: lambda x, y: (x != 0) | (y != 0), ast.BitAnd: lambda x, y: (x != 0) & (y != 0),
}  # fmt: skip


def settled(x):
    """Round away the last digits, so that values which are equal in exact arithmetic are tied."""
    mantissa, exponent = np.frexp(x)
    return np.ldexp(mantissa.round(12), exponent)


def rolling(function):
    def windowed(*arguments):
        *panels, bars = arguments
        windows = [sliding_window_view(panel.to_numpy(), int(bars), axis=0) for panel in panels]
        result = panels[0] * np.nan
        result.iloc[int(bars) - 1 :] = function(*windows) + 0 * sum(windows).sum(-1)
        return result

    return windowed


def centred(window):
    flat = settled(window.max(-1, keepdims=True)) == settled(window.min(-1, keepdims=True))
    return np.where(flat, 0, window - window.mean(-1, keepdims=True))


def covariance(x, y):
    return (centred(x) * centred(y)).sum(-1) / (x.shape[-1] - 1)


FUNCTIONS = {
    "abs": abs,
    "log": np.log,
    "sign": np.sign,
    "where": lambda test, yes, no: (0 * test + yes).where(test != 0, no).where(test.notna()),
    "rank": lambda x: settled(x).rank(axis=1, pct=True),
    "scale": lambda x, total=1: total * x.div(x.abs().sum(axis=1), axis=0),
    "indneutralize": lambda x, groups: x - x.T.groupby(groups).transform("mean").T,
    "signedpower": lambda x, power: np.sign(x) * x.abs() ** power + 0 * power,
    "delay": lambda x, bars: x.shift(int(bars)),
    "delta": lambda x, bars: x.diff(int(bars)),
    "sum": rolling(lambda x: x.sum(-1)),
    "product": rolling(lambda x: x.prod(-1)),
    "stddev": rolling(lambda x: covariance(x, x) ** 0.5),
    "covariance": rolling(covariance),
    "correlation": rolling(lambda x, y: covariance(x, y) / (covariance(x, x) * covariance(y, y)) ** 0.5),
    "decay_linear": rolling(lambda x: np.average(x, axis=-1, weights=np.arange(1, x.shape[-1] + 1))),
    "ts_min": rolling(lambda x: x.min(-1)),
    "ts_max": rolling(lambda x: x.max(-1)),
    "ts_argmin": rolling(lambda x: settled(x).argmin(-1) + 1),
    "ts_argmax": rolling(lambda x: settled(x).argmax(-1) + 1),
    "ts_rank": lambda x, bars: settled(x).rolling(int(bars)).rank(pct=True),
    "min": lambda x, y: FUNCTIONS["ts_min"](x, y) if np.isscalar(y) else np.minimum(x, y),
    "max": lambda x, y: FUNCTIONS["ts_max"](x, y) if np.isscalar(y) else np.maximum(x, y),
}


def plain(formula, panels, sectors):
    """A formula's panel. As in the paper, each `?:` and each side of `||` must be in brackets."""
    text = formula.lower().replace("^", "**").replace("||", "|").replace("&&", "&")
    text = re.sub(r"[?:]", ",", text)  # `(test ? yes : no)` becomes a tuple.

    def value(node):
        match node:
            case ast.Constant(value=number):
                return number
            case ast.Name(id="returns"):
                return panels["close"].pct_change()
            case ast.Name(id=name):
                return panels[name] if name in panels else FUNCTIONS["sum"](panels["volume"], name[3:]) / int(name[3:])
            case ast.Attribute():
                return sectors
            case ast.UnaryOp(operand=operand):
                return -value(operand)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                x, y = value(left), value(right)
                return SIGNS[type(sign)](x, y) + 0 * (x + y)
            case ast.Tuple(elts=arguments):
                return FUNCTIONS["where"](*map(value, arguments))
            case ast.Call(func=ast.Name(id=name), args=arguments):
                return FUNCTIONS[name](*map(finite, arguments))

    def finite(node):
        found = value(node)
        return found.where(np.isfinite(found)) if isinstance(found, pd.DataFrame) else found

    with np.errstate(all="ignore"):
        return finite(ast.parse(text.strip(), mode="eval").body)
