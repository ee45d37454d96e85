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
FIXED_REGISTERS = 32
CACHE_LINE = 8  # cells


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
    """Instructions for the virtual machine, and the layout of its memory.

    Attributes
    ----------
    code, constants : ndarray
        A row of fields and a number for each instruction.
    inputs : dict of Input to int
        Where in memory each input's block of rows begins.
    fixed : dict of float to slice
        The registers that hold one number throughout.
    reach : int
        How many earlier rows each result needs.
    tile, block, cells : int
        The rows computed at a time, the rows loaded at a time, and the size of memory.
    """

    code: Array
    constants: Array
    inputs: dict[Input, int]
    fixed: dict[float, slice]
    reach: int
    tile: int
    block: int
    cells: int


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
    _run(program, loaded, pick(frame.age, span), results)
    return out if results is out else results.take(wanted, axis=1, out=out, mode="clip")


def _run(program: Program, inputs: dict[Input, Array], age: Array, out: Array) -> None:
    """Run a program a block of rows at a time, so that the copy of its inputs stays in the processor's cache."""
    memory = np.empty(program.cells + CACHE_LINE)
    memory = memory[-memory.ctypes.data // memory.itemsize % CACHE_LINE :]
    for number, register in program.fixed.items():
        memory[register] = number
    for own in range(0, len(age), program.block):
        start, stop = max(own - program.reach, 0), min(own + program.block, len(age))
        for series, place in program.inputs.items():
            memory[place : place + stop - start] = inputs[series][start:stop]
        vm.run(program.code, program.constants, memory, age[start:stop], program.tile, own - start, out, start)


@lru_cache(maxsize=1024)
def assemble(outputs: tuple[Term, ...]) -> Program:
    """Order terms into a program. Each output is stored as soon as it is known, and registers are reused."""
    steps, reach = _schedule(outputs), max(term.reach for term in outputs)
    loads = [term for term, _ in steps if term.op == vm.LOAD]
    numbers = [term for term, _ in steps if term.op == vm.CONSTANT][:FIXED_REGISTERS]
    tile = max(TILE, 3 * reach)
    block = tile * max(BLOCK_CELLS // (tile * max(len(loads), 1)), 4)
    block_cells, register_cells = (-(-(reach + rows) // CACHE_LINE) * CACHE_LINE for rows in (block, tile))

    places = {term: at * block_cells for at, term in enumerate(loads)}
    cells = len(loads) * block_cells
    for term in numbers:
        places[term], cells = cells, cells + register_cells
    permanent = set(places)
    steps = [(term, column) for term, column in steps if term not in permanent]
    last_use = {_base(operand)[0]: at for at, (term, _) in enumerate(steps) for operand in term.operands}
    code = np.zeros((len(steps), vm.FIRST_OPERAND + 2 * vm.OPERANDS), np.int64)
    free: list[int] = []
    for at, (term, column) in enumerate(steps):
        if column is None:
            places[term], cells = (free.pop(), cells) if free else (cells, cells + register_cells)
        operands = [_base(operand) for operand in term.operands]
        fields = [term.op, places[term] if column is None else column, term.reach, term.window]
        fields += [field for base, lag in operands for field in (places[base] - lag, base.op == vm.LOAD)]
        code[at, : len(fields)] = fields
        free += [places.pop(base) for base in dict(operands) if last_use[base] == at and base not in permanent]
    return Program(
        code,
        np.array([term.constant for term, _ in steps]),
        {term.source: places[term] for term in loads if isinstance(term.source, Input)},
        {term.constant: slice(places[term], places[term] + register_cells) for term in numbers},
        reach,
        tile,
        block,
        cells,
    )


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
