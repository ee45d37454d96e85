"""Decode the PNGs that `Format.render` writes, in bulk and without the GIL.

They all share one Huffman code and one kind of repeat (see `scanlines`). So one table serves every image, where a
general decoder would build its own for each. Each image is checked against its Adler-32, which a damaged file, or
one from another encoder, fails.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import borrowed, kernel
from featurestore.png.images import FRAMING, Format
from featurestore.png.scanlines import END_OF_BLOCK, LENGTH_BASES, adler32, code_table, symbol_codes

LITERAL = 1 << 8  # This bit tells a literal byte from a repeat of the byte above.
SPARE_BYTES = 16  # Whole vectors are read and written, so the last may reach past an array's end.
CODES_IN_WORD = 2  # A repeat takes at most 34 bits, and 20 of them give its length. So 64 bits always hold two.


def decode_own(form: Format, files: Sequence[bytes | memoryview]) -> Array | None:
    """Decode files as uint8 of shape (files, channels, height, width). None unless all are whole and of this format."""
    ends = np.cumsum(np.fromiter(map(len, files), np.int64, len(files)))
    joined = b"".join([*files, bytes(SPARE_BYTES - int(ends[-1:].sum()) % 8)])
    palette, shape = np.zeros((form.channels, 16), np.uint8), (len(files), form.channels, form.height, form.width)
    palette[:, : len(form.palette)] = np.transpose(form.palette)[: form.channels]
    head, out = np.frombuffer(form.head, np.uint8), np.empty(math.prod(shape) + SPARE_BYTES, np.uint8)
    code = _decoding_table(len(form.palette), form.line)
    is_whole = _decode(np.frombuffer(joined, np.uint64), ends, head, code, palette, form.height, form.width, out)
    return out[:-SPARE_BYTES].reshape(shape) if is_whole else None


@cache
def _decoding_table(colours: int, line: int) -> tuple[int, Array, Array]:
    """Give the bits in a stream's header, and two tables that are indexed by the stream's next bits.

    The first says how many bits the next symbol takes. Each step waits for it, so it is small enough to stay in the
    nearest cache. The second has the bits of the symbol's Huffman code, a mask for the further bits of a repeat's
    length, the least length, and the literal.
    """
    codes, (header, written) = symbol_codes(colours), code_table(colours, line)
    lengths = {257 + at: (base, following - base - 1) for at, (base, following) in enumerate(pairwise(LENGTH_BASES))}
    size = 1 << max(count for _, count in codes.values())
    taken, meanings = np.ones(size, np.uint8), np.zeros((size, 4), np.uint16)
    for symbol, (bits, count) in codes.items():
        least, spread = lengths.get(symbol, (int(symbol != END_OF_BLOCK), 0))
        literal = LITERAL | symbol if symbol < END_OF_BLOCK else 0
        taken[bits :: 1 << count] = written[257 + least, 1] if symbol > END_OF_BLOCK else count
        meanings[bits :: 1 << count] = count, (1 << spread.bit_length()) - 1, least, literal
    return int(header[:, 1].sum()), taken, meanings


@kernel
def _decode(
    words: Array,
    ends: Array,
    head: Array,
    code: tuple[int, Array, Array],
    palette: Array,
    height: int,
    width: int,
    out: Array,
) -> bool:
    """Decode the files that lie end to end in `words`. Returns False at the first that is not ours, or not whole."""
    data, line, start = words.view(np.uint8), 1 + (width + 1) // 2, 0
    header_bits, taken, meanings = code
    size, image_bytes = height * line, len(palette) * height * width
    cells, room = np.empty(size, np.uint16), np.zeros(line + size + SPARE_BYTES, np.uint8)
    lines = room[: line + size].reshape(height + 1, line)  # The first is a line of zeros above the image.
    for image in range(len(ends)):
        stream, end = start + len(head) + 8, ends[image] + 4 - FRAMING  # The stream's checksum starts at `end`.
        if end <= stream:
            return False
        differs = 0
        for at in range(len(head)):
            differs |= data[start + at] ^ head[at]
        if differs or not _read_codes(words, 8 * stream + header_bits, 8 * end, taken, meanings, cells):
            return False
        _repeat_rows(cells, borrowed(lines))
        expected = data[end] << 24 | data[end + 1] << 16 | data[end + 2] << 8 | data[end + 3]
        if adler32(room[line : line + size]) != expected:
            return False
        _paint(borrowed(lines)[1:], borrowed(palette), width, borrowed(out)[image * image_bytes :])
        start = ends[image]
    return True


@kernel
def _read_codes(words: Array, first_bit: int, end_bit: int, taken: Array, meanings: Array, cells: Array) -> bool:
    """Put one stream's literals at their places in `cells`, and 0 where it repeats. No step branches on the data."""
    for cell in range(len(cells)):
        cells[cell] = 0
    six_bits, last = np.uint64(63), np.uint64(len(taken) - 1)
    bit, at, size = np.uint64(first_bit), np.uint64(0), np.uint64(len(cells))
    while bit < np.uint64(end_bit):
        word, shift = bit >> np.uint64(6), bit & six_bits
        ahead = words[word] >> shift | words[word + np.uint64(1)] << np.uint64(1) << (six_bits - shift)
        for _ in range(CODES_IN_WORD):
            entry = ahead & last
            cells[at] = meanings[entry, 3]
            at += meanings[entry, 2] + (ahead >> meanings[entry, 0] & meanings[entry, 1])
            if at >= size:
                return bool(at == size)
            ahead >>= taken[entry]
            bit += taken[entry]
    return False


@kernel
def _repeat_rows(cells: Array, lines: Array) -> None:
    """Fill each of `lines` after the first with its literals, and elsewhere with the line above."""
    for y in range(len(lines) - 1):
        above, line, own = lines[y], lines[y + 1], borrowed(cells)[y * lines.shape[1] :]
        for x in range(len(line)):
            line[x] = np.uint8(own[x]) | above[x] & np.uint8((own[x] >> 8) - 1)


@kernel
def _paint(lines: Array, palette: Array, width: int, out: Array) -> None:
    """Turn one image's scanlines into planes of pixels at the start of `out`. Up to 15 more bytes are overwritten."""
    at = 0
    for colours in palette:
        for y in range(len(lines)):
            line = lines[y]
            for x in range(0, width, 16):
                _sixteen_pixels(line, 1 + x // 2, colours, out, at + x)
            at += width


@intrinsic  # type: ignore[untyped-decorator]
def _sixteen_pixels(context: Any, packed: Any, start: Any, colours: Any, out: Any, at: Any) -> Any:
    """In a kernel: look up the halves of `packed[start : start + 8]` among 16 `colours`, and write them at `out[at:]`.

    LLVM makes one shuffle instruction of these sixteen look-ups, which it does not do for a loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def vector_at(number: int, offset: Any, count: int) -> Any:
            data = context.make_array(signature.args[number])(context, builder, arguments[number]).data
            return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(ir.IntType(8), count).as_pointer())

        word, wide = ir.IntType(32), ir.VectorType(ir.IntType(16), 8)
        pairs = builder.zext(builder.load(vector_at(0, arguments[1], 8), align=1), wide)
        pixels = table = builder.load(vector_at(2, word(0), 16), align=1)
        spread = builder.or_(builder.lshr(pairs, wide([4] * 8)), builder.shl(pairs, wide([8] * 8)))
        indices = builder.bitcast(builder.and_(spread, wide([0x0F0F] * 8)), table.type)
        for lane in map(word, range(16)):
            colour = builder.extract_element(table, builder.extract_element(indices, lane))
            pixels = builder.insert_element(pixels, colour, lane)
        builder.store(pixels, vector_at(3, arguments[4], 16), align=1)

    return numba.void(packed, numba.intp, colours, out, numba.intp), generate
