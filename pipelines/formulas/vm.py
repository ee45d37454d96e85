"""The virtual machine that runs formulas.

A program is a list of instructions over registers, each holding one tile of rows, small enough to stay in cache.
An operand is a register or an input, with a lag. NaN is null, and every instruction but ISNULL and WHERE passes it on.

Two numbers that differ only by rounding are equal, in comparisons and differences alike. Otherwise a price of 23.10
that becomes 7.70 in a 3-for-1 split would rise by 4e-15, and a ratio or a rank would turn that into a signal.
"""

import numpy as np

from featurestore.plugin import Array, borrowed, kernel

(
    LOAD, CONSTANT, STORE, ADD, SUB, MUL, DIV, POWER, GREATEST, LEAST, ABOVE, AT_LEAST, EQUAL, ABS, SIGN, LOG, EXP,
    SQRT, ISNULL, WHERE, BLEND, COMOMENT, SQUARES, PICK, RANK, QUANTILE, DEVIATION,
) = range(27)  # fmt: skip
OPERANDS = 6
TOLERANCE = 2.0**-48  # A relative difference of at most 32 units in the last place.
# An instruction's fields; each operand follows as its place in memory, less its lag, and 1 if it is an input.
OP, TARGET, REACH, WINDOW, FIRST_OPERAND = range(5)


@kernel
def run(code: Array, constants: Array, memory: Array, age: Array, tile: int, skip: int, out: Array, shift: int) -> None:
    """Run a program over a block of rows, from row `skip` on, `tile` rows at a time.

    `memory` holds the registers and the block's inputs. Row `t` goes into column ``t + shift`` of `out`.
    """
    code, memory, overlap = borrowed(code), borrowed(memory), 0
    for at in range(len(code)):
        overlap = max(overlap, code[at, REACH])
    for own in range(skip, len(age), tile):
        base = max(own - overlap, 0)
        size = min(own + tile, len(age)) - base
        for at in range(len(code)):
            op, target, start, n = code[at, OP], code[at, TARGET], min(code[at, REACH], size), code[at, WINDOW]
            k, a = constants[at], _operand(memory, code, at, 0, base, start)
            if op == STORE:
                cells, first = out[target, shift + base : shift + base + size], max(own - base, start)
                cells[own - base : first] = np.nan
                _store(cells[first:], a[first - start :], age[base + first :], code[at, REACH])
                continue
            r, b = memory[target + start : target + size], _operand(memory, code, at, 1, base, start)
            if op == CONSTANT:
                r[:] = k
            elif not len(r):
                continue
            elif op <= EQUAL:
                _binary(op, r, a, b)
            elif op <= ISNULL:
                _unary(op, r, a)
            elif op <= PICK:
                _merge(op, r, a, b, memory, code, at, base, start, k)
            elif op == RANK:
                _rank(r, a, n)
            elif op == QUANTILE:
                _quantile(r, a, n, k)
            else:
                _deviation(r, a, b, n)


@kernel
def _operand(memory: Array, code: Array, at: int, number: int, base: int, start: int) -> Array:
    """Return an operand from a tile's row `start` on. An input moves on with the tile, and a register does not."""
    field = FIRST_OPERAND + 2 * number
    return memory[code[at, field] + code[at, field + 1] * base + start :]


@kernel
def _difference(a: float, b: float) -> float:
    return 0.0 if abs(a - b) < TOLERANCE * abs(a) else a - b


@kernel
def _store(cells: Array, values: Array, age: Array, reach: int) -> None:
    """Rows whose window would reach into another listing are null."""
    for t in range(len(cells)):
        cells[t] = values[t] if (age[t] >= reach) & (abs(values[t]) < np.inf) else np.nan


@kernel
def _binary(op: int, r: Array, a: Array, b: Array) -> None:
    if op == ADD:
        for t in range(len(r)):
            r[t] = _difference(a[t], -b[t])
    elif op == SUB:
        for t in range(len(r)):
            r[t] = _difference(a[t], b[t])
    elif op == MUL:
        for t in range(len(r)):
            r[t] = a[t] * b[t]
    elif op == DIV:
        for t in range(len(r)):
            r[t] = a[t] / (b[t] if b[t] != 0 else np.nan)
    elif op == POWER:
        for t in range(len(r)):
            power = a[t] ** b[t] + 0 * (a[t] + b[t])
            r[t] = power if abs(power) < np.inf else np.nan
    elif op == GREATEST:
        for t in range(len(r)):
            x, y = a[t], b[t]
            r[t] = x if (x >= y) | (x != x) else y
    elif op == LEAST:
        for t in range(len(r)):
            x, y = a[t], b[t]
            r[t] = x if (x <= y) | (x != x) else y
    elif op == ABOVE:
        for t in range(len(r)):
            r[t] = (1.0 if _difference(a[t], b[t]) > 0 else 0.0) + 0 * (a[t] + b[t])
    elif op == AT_LEAST:
        for t in range(len(r)):
            r[t] = (1.0 if _difference(a[t], b[t]) >= 0 else 0.0) + 0 * (a[t] + b[t])
    else:
        for t in range(len(r)):
            r[t] = (1.0 if _difference(a[t], b[t]) == 0 else 0.0) + 0 * (a[t] + b[t])


@kernel
def _unary(op: int, r: Array, a: Array) -> None:
    if op == ABS:
        for t in range(len(r)):
            r[t] = abs(a[t])
    elif op == SIGN:
        for t in range(len(r)):
            r[t] = np.sign(a[t])
    elif op == LOG:
        for t in range(len(r)):
            r[t] = (np.log(a[t]) if abs(a[t] - 1) >= TOLERANCE else 0.0) if a[t] > 0 else np.nan
    elif op == EXP:
        for t in range(len(r)):
            r[t] = np.exp(a[t]) if a[t] < 709 else np.nan
    elif op == SQRT:
        for t in range(len(r)):
            r[t] = np.sqrt(a[t])
    else:
        for t in range(len(r)):
            r[t] = 1.0 if a[t] != a[t] else 0.0


@kernel
def _merge(
    op: int, r: Array, a: Array, b: Array, memory: Array, code: Array, at: int, base: int, start: int, k: float
) -> None:
    if op == BLEND:
        for t in range(len(r)):
            r[t] = a[t] + (b[t] - a[t]) * k
        return
    c, d = _operand(memory, code, at, 2, base, start), _operand(memory, code, at, 3, base, start)
    if op == WHERE:
        for t in range(len(r)):
            yes, no = b[t], c[t]
            r[t] = (yes if a[t] != 0 else no) + 0 * a[t]
    elif op == SQUARES:
        for t in range(len(r)):
            gap = _difference(d[t], c[t])
            r[t] = a[t] + b[t] + gap * gap * k
    elif op == PICK:
        for t in range(len(r)):
            older, newer = c[t], d[t] + k
            r[t] = (older if _difference(a[t], b[t]) >= 0 else newer) + 0 * (a[t] + b[t])
    else:
        e, f = _operand(memory, code, at, 4, base, start), _operand(memory, code, at, 5, base, start)
        for t in range(len(r)):
            r[t] = a[t] + b[t] + _difference(d[t], c[t]) * _difference(f[t], e[t]) * k


@kernel
def _rank(r: Array, oldest: Array, n: int) -> None:
    """Twice the number of the window's other values below the newest, plus the number equal to it."""
    newest = oldest[n - 1 :]
    for t in range(len(r)):
        r[t] = 0 * newest[t]
    for back in range(n - 1):
        other = oldest[back:]
        for t in range(len(r)):
            gap, rounding = newest[t] - other[t], TOLERANCE * abs(newest[t])
            r[t] += 2.0 if gap > rounding else 1.0 if gap >= -rounding else 0 * gap


@kernel
def _deviation(r: Array, oldest: Array, mean: Array, n: int) -> None:
    r[:] = 0.0
    for back in range(n):
        other = oldest[back:]
        for t in range(len(r)):
            r[t] += abs(_difference(other[t], mean[t]))


@kernel
def _quantile(r: Array, oldest: Array, n: int, share: float) -> None:
    """Keep the window sorted, between two sentinels, with no branch. A NaN sorts last; the caller nulls those rows."""
    below = int(share * (n - 1))
    above, weight = min(below + 1, n - 1), share * (n - 1) - below
    current, following = np.full(n + 2, np.inf), np.full(n + 2, np.inf)
    current[0] = following[0] = -np.inf
    for t in range(-n + 1, len(r)):
        leaving, entering = oldest[t - 1] if t > 0 else np.inf, oldest[t + n - 1]
        leaving, entering = leaving if leaving == leaving else np.inf, entering if entering == entering else np.inf
        for i in range(n):
            before, here, after = current[i], current[i + 1], current[i + 2]
            floor, ceiling = before if before < leaving else here, here if here < leaving else after
            value = entering if entering > floor else floor
            following[i + 1] = value if value < ceiling else ceiling
        current, following = following, current
        if t >= 0:
            low = current[below + 1]
            r[t] = low + (current[above + 1] - low) * weight
