"""Deflate for small drawn images, in which most bytes repeat the one above.

A general compressor spends most of its time on such an image in searching for matches and building a code. Here
the only match is "as in the row above", and every image shares one Huffman code, so a chart takes well under half
the time and no more space. The output is a standard zlib stream (RFC 1950 and 1951).
"""

import heapq
import itertools
from functools import cache
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel

LONGEST = 258
END_OF_BLOCK = 256
LENGTH_BASES = (*range(3, 11), *(3 + (step << bits) for bits in range(1, 6) for step in range(4, 8)), 258, 259)
HEADER_ORDER = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)
Code = tuple[int, int]  # bits in the order of writing, and their count


def _huffman(weights: dict[int, float]) -> dict[int, Code]:
    lengths = dict.fromkeys(weights, 0)
    heap = sorted((weight, [symbol]) for symbol, weight in weights.items())
    while len(heap) > 1:
        (a, left), (b, right) = heapq.heappop(heap), heapq.heappop(heap)
        lengths |= {symbol: lengths[symbol] + 1 for symbol in left + right}
        heapq.heappush(heap, (a + b, left + right))
    codes, value, previous = {}, 0, 0
    for length, symbol in sorted((length, symbol) for symbol, length in lengths.items()):
        value <<= length - previous
        codes[symbol] = int(f"{value:0{length}b}"[::-1], 2), length
        value, previous = value + 1, length
    return codes


def _joined(*codes: Code) -> Code:
    bits = count = 0
    for value, length in codes:
        bits, count = bits | value << count, count + length
    return bits, count


def _lengths_coded(lengths: list[int]) -> list[tuple[int, Code]]:
    """A header's code lengths, with runs of zeros shortened: each symbol, and its extra bits."""
    symbols, at = [], 0
    while at < len(lengths):
        run = next(
            (count for count, length in enumerate(lengths[at : at + 138]) if length), len(lengths[at : at + 138])
        )
        symbols.append((18, (run - 11, 7)) if run >= 11 else (17, (run - 3, 3)) if run >= 3 else (lengths[at], (0, 0)))
        at += run if run >= 3 else 1
    return symbols


def symbol_codes(colours: int) -> dict[int, Code]:
    """The Huffman code of all images with so many colours: for literal bytes, the end, and lengths of repeats."""
    # About how often each symbol occurs in a chart: background, one ink, an ink's edge, and two inks.
    weights = {
        a << 4 | b: 340.0 if a == b == 0 else 34.0 if a == b else 15.0 if not a * b else 0.6
        for a in range(colours)
        for b in range(colours)
    }
    weights |= {END_OF_BLOCK: 1.0} | {257 + at: 1.0 if base > 55 else 9.0 for at, base in enumerate(LENGTH_BASES[:-1])}
    return _huffman(weights)


@cache
def code_table(colours: int, line: int) -> tuple[Array, Array]:
    """The header's bytes and bit count, and [bits, count] for 256 literals, the end, and repeats of up to 258 bytes."""
    codes = symbol_codes(colours)
    extra = max((line - 1).bit_length() - 2, 0)
    distance = _joined((0, 1), ((line - 1) % (1 << extra), extra))
    table = [codes.get(symbol, (0, 0)) for symbol in range(257)] + [(0, 0)] * 3
    for at, (base, following) in enumerate(itertools.pairwise(LENGTH_BASES)):
        spare = (following - base - 1).bit_length()
        table += [_joined(codes[257 + at], (length - base, spare), distance) for length in range(base, following)]

    distances = [0] * (2 * extra + ((line - 1) >> extra)) + [1, 1]  # A complete code needs a second, unused distance.
    symbols = _lengths_coded([codes.get(symbol, (0, 0))[1] for symbol in range(286)] + distances)
    small = _huffman({symbol: sum(symbol == other for other, _ in symbols) + 4.0 for symbol, _ in symbols})
    fields = [(0x0178, 16), (1, 1), (2, 2), (286 - 257, 5), (len(distances) - 1, 5), (19 - 4, 4)]
    fields += [(small.get(symbol, (0, 0))[1], 3) for symbol in HEADER_ORDER]
    bits, count = _joined(*fields, *(_joined(small[symbol], spare) for symbol, spare in symbols))
    header = [(bits >> start & 0xFFFF, min(16, count - start)) for start in range(0, count, 16)]
    return np.array(header, np.uint64), np.array(table, np.uint64)


@kernel
def _put(words: Array, at: int, code: Array, row: int) -> int:
    """Write one code at a bit position. Words past it must be zero."""
    shifted = code[row, 0] << np.uint64(at & 31)
    words[np.uint64(at >> 5)] |= np.uint32(shifted)
    words[np.uint64((at >> 5) + 1)] = np.uint32(shifted >> np.uint64(32))
    return at + np.int64(code[row, 1])  # type: ignore[return-value]


@kernel
def deflate(image: Array, line: int, header: Array, table: Array, differs: Array, words: Array) -> int:
    """Compress one flat image of `line` bytes a row into `words`, and return the stream's length in bytes.

    `differs` is scratch: bytes, a multiple of 64 long, and at least as many as the image has.
    """
    size = len(image)
    above, below, flags = image[: size - line], image[line:], differs[line:size]
    differs[:line], differs[size:] = 1, 0
    for at in range(len(flags)):
        flags[at] = below[at] != above[at]

    words[0], bit, done = 0, 0, 0
    for row in range(len(header)):
        bit = _put(words, bit, header, row)
    eights = differs.view(np.uint64)
    for block in range(len(eights) // 8 + 1):
        mask = np.uint64(block * 8 == len(eights))  # One past the end, to write the last repeat.
        for part in range(8 if not mask else 0):
            mask |= (eights[block * 8 + part] * np.uint64(0x0102040810204080) >> np.uint64(56)) << np.uint64(8 * part)
        while mask:
            changed: Any = min(block * 64 + np.int64(trailing_zeros(mask)), size)
            mask &= mask - np.uint64(1)
            while changed - done > LONGEST:
                bit, done = _put(words, bit, table, 257 + LONGEST), done + LONGEST
            if 0 < changed - done < 3:
                for at in range(done, changed):
                    bit = _put(words, bit, table, image[at])
            else:
                bit = _put(words, bit, table, 257 + changed - done)
            bit, done = _put(words, bit, table, image[changed] if changed < size else END_OF_BLOCK), changed + 1
    end, stream = (bit + 7) >> 3, words.view(np.uint8)
    checksum = adler32(image)
    for at in range(4):
        stream[end + at] = checksum >> (24 - 8 * at) & 255
    return end + 4


@kernel
def adler32(image: Array) -> int:
    """The checksum with which a zlib stream of these bytes ends."""
    size, total, weighted = len(image), np.uint32(0), np.uint64(0)
    for at in range(size):
        total = np.uint32(total + image[at])
        weighted += np.uint64(np.uint32(size - at) * np.uint32(image[at]))
    return int(np.int64((weighted + np.uint64(size)) % np.uint64(65521)) << 16 | (np.int64(total) + 1) % 65521)
