"""Turning terms into a program for the machine, and running it on a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from featurestore.builder.plugins.features import Frame
from featurestore.numeric.arrays import Array

from . import machine as m
from .terms import REF, Term

TILE = 1024


class Leaf:
    """A series that the machine cannot compute: a feature, a TA-Lib function or a cross-section."""

    @classmethod
    def values(cls, leaves: Sequence["Leaf"], frame: Frame, rows: Array) -> Sequence[Array]:
        """Those of several leaves of this kind at once, so that they can share work."""
        raise NotImplementedError


@dataclass(frozen=True)
class Program:
    code: Array
    constants: Array
    leaves: list[Leaf]
    registers: int
    reach: int


def evaluate(terms: Sequence[Term], frame: Frame, rows: Array, out: Array | None = None) -> Array:
    """[terms, rows], as float64 unless `out` is given. Only those rows and the history that they need are computed."""
    program = assemble(tuple(terms))
    out = np.empty((len(terms), len(rows))) if out is None else out
    if not len(rows):
        return out
    span, wanted = frame.with_history(rows, program.reach)
    inputs = np.empty((len(program.leaves), len(span)))
    for kind in {type(leaf) for leaf in program.leaves}:
        places = [at for at, leaf in enumerate(program.leaves) if type(leaf) is kind]
        for at, values in zip(places, kind.values([program.leaves[at] for at in places], frame, span), strict=True):
            inputs[at] = values
    registers = np.empty((program.registers, program.reach + max(TILE, 3 * program.reach)))
    results = out if len(span) == len(rows) else np.empty((len(terms), len(span)), out.dtype)
    m.run(program.code, program.constants, inputs, frame.age[span], registers, program.reach, results)
    return out if results is out else results.take(wanted, axis=1, out=out, mode="clip")


@lru_cache(maxsize=256)
def assemble(outputs: tuple[Term, ...]) -> Program:
    """Each output is stored as soon as it is known, and a register is reused once its last reader has run."""
    steps = _schedule(outputs)
    last_use = {_base(operand)[0]: at for at, (term, _) in enumerate(steps) for operand in term.operands}
    code = np.zeros((len(steps), m.FIRST_OPERAND + 2 * m.OPERANDS), np.int64)
    held: dict[Term, int] = {}
    free: list[int] = []
    leaves: list[Leaf] = []
    for at, (term, column) in enumerate(steps):
        operands = [_base(operand) for operand in term.operands]
        if column is None:
            held[term] = free.pop() if free else len(held)
        code[at, : m.FIRST_OPERAND] = term.op, held[term] if column is None else column, term.reach, term.window
        code[at, m.FIRST_OPERAND :][: 2 * len(operands)] = [
            field for base, lag in operands for field in (held[base], lag)
        ]
        if isinstance(term.source, Leaf):
            code[at, m.WINDOW] = len(leaves)
            leaves.append(term.source)
        free += [held.pop(base) for base in dict(operands) if last_use[base] == at]
    constants = np.array([term.constant for term, _ in steps])
    return Program(code, constants, leaves, len(held) + len(free), max(term.reach for term in outputs))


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
        steps.append((Term(m.STORE, (output,), reach=output.reach), column))
    return steps
