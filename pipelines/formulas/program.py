"""Turning terms into a program for the virtual machine, and running it on a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from featurestore.plugin import Array, Frame

from . import vm
from .terms import REF, Term

TILE = 1024
BLOCK_CELLS = 65_536


class Input:
    """A series that the virtual machine cannot compute: a column, a TA-Lib function or a cross-section."""

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms that it is computed from."""
        return ()

    @classmethod
    def values(cls, series: Sequence[Self], frame: Frame, rows: Array) -> Sequence[Array]:
        """Return the values at `rows` of several inputs of this kind at once, so that they can share work."""
        raise NotImplementedError


@dataclass(frozen=True)
class Program:
    """Instructions with their constants, the inputs that they load, and the registers and earlier rows they need."""

    code: Array
    constants: Array
    inputs: list[Input]
    registers: int
    reach: int


def pick(values: Array, rows: Array) -> Array:
    """Return a frame's column at some ascending, distinct rows, with no copy if they are consecutive."""
    return values[rows[0] : rows[-1] + 1] if len(rows) and rows[-1] - rows[0] == len(rows) - 1 else values[rows]


def evaluate(terms: Sequence[Term], frame: Frame, rows: Array, out: Array | None = None) -> Array:
    """Compute terms at some rows of a frame, reading only the history that those rows need.

    Parameters
    ----------
    terms : sequence of Term
    frame : Frame
    rows : ndarray of shape (rows,)
        Ascending, distinct row numbers.
    out : ndarray of shape (terms, rows), optional
        Where to put the result. By default it is a new float64 array.

    Returns
    -------
    ndarray of shape (terms, rows)
    """
    program = assemble(tuple(terms))
    out = np.empty((len(terms), len(rows))) if out is None else out
    if not len(rows):
        return out
    span, wanted = (rows, rows) if len(rows) == len(frame) else frame.with_history(rows, program.reach)
    loaded: dict[Input, Array] = {}
    for kind in {type(series) for series in program.inputs}:
        alike = [series for series in program.inputs if type(series) is kind]
        loaded |= zip(alike, kind.values(alike, frame, span), strict=True)
    results = out if len(span) == len(rows) else np.empty((len(terms), len(span)), out.dtype)
    _run(program, [loaded[series] for series in program.inputs], pick(frame.age, span), results)
    return out if results is out else results.take(wanted, axis=1, out=out, mode="clip")


def _run(program: Program, inputs: Sequence[Array], age: Array, out: Array) -> None:
    """Run a program a block of rows at a time, so that the copy of its inputs stays in the processor's cache."""
    reach, tile = program.reach, max(TILE, 3 * program.reach)
    size = tile * max(BLOCK_CELLS // (tile * max(len(inputs), 1)), 8)
    registers, block = np.empty((program.registers, reach + tile)), np.empty((len(inputs), min(reach + size, len(age))))
    for own in range(0, len(age), size):
        start, stop = max(own - reach, 0), min(own + size, len(age))
        for line, values in zip(block, inputs, strict=True):
            line[: stop - start] = values[start:stop]
        vm.run(program.code, program.constants, block, age[start:stop], registers, reach, own - start, out, start)


@lru_cache(maxsize=1024)
def assemble(outputs: tuple[Term, ...]) -> Program:
    """Order terms into a program. Each output is stored as soon as it is known, and registers are reused."""
    steps = _schedule(outputs)
    last_use = {_base(operand)[0]: at for at, (term, _) in enumerate(steps) for operand in term.operands}
    code = np.zeros((len(steps), vm.FIRST_OPERAND + 2 * vm.OPERANDS), np.int64)
    held: dict[Term, int] = {}
    free: list[int] = []
    inputs: list[Input] = []
    for at, (term, column) in enumerate(steps):
        operands = [_base(operand) for operand in term.operands]
        if column is None:
            held[term] = free.pop() if free else len(held)
        code[at, : vm.FIRST_OPERAND] = term.op, held[term] if column is None else column, term.reach, term.window
        code[at, vm.FIRST_OPERAND :][: 2 * len(operands)] = [
            field for base, lag in operands for field in (held[base], lag)
        ]
        if isinstance(term.source, Input):
            code[at, vm.WINDOW] = len(inputs)
            inputs.append(term.source)
        free += [held.pop(base) for base in dict(operands) if last_use[base] == at]
    constants = np.array([term.constant for term, _ in steps])
    return Program(code, constants, inputs, len(held) + len(free), max(term.reach for term in outputs))


def _base(term: Term) -> tuple[Term, int]:
    lag = 0
    while term.op == REF:
        term, lag = term.operands[0], lag + term.window
    return term, lag


def _schedule(outputs: Sequence[Term]) -> list[tuple[Term, int | None]]:
    steps: list[tuple[Term, int | None]] = []
    done: set[Term] = set()
    for column, output in enumerate(outputs):
        pending = [_base(output)[0]]
        while pending:
            waiting = [base for operand in pending[-1].operands if (base := _base(operand)[0]) not in done]
            if waiting:
                pending += waiting[::-1]
            elif (term := pending.pop()) not in done:
                done.add(term)
                steps.append((term, None))
        steps.append((Term(vm.STORE, (output,), reach=output.reach), column))
    return steps
