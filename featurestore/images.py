"""Images as 4-bit palette PNGs: small on disk, readable anywhere, and quick to turn back into pixels."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from featurestore.arrays import Array
from featurestore.kernels import kernel

SIGNATURE = b"\x89PNG\r\n\x1a\n"
LEVEL = 1
WINDOW_BITS = 9  # Matches lie in the last few rows, and short distances are cheaper to code.
AT_A_TIME = 64


def _chunk(tagged: bytes) -> bytes:
    return b"%b%b%b" % ((len(tagged) - 4).to_bytes(4), tagged, isal_zlib.crc32(tagged).to_bytes(4))


END = _chunk(b"IEND")


@dataclass(frozen=True)
class Format:
    """An image's size, and its palette of up to 16 RGB colours."""

    height: int
    width: int
    palette: Sequence[tuple[int, int, int]]

    @property
    def _line(self) -> int:
        return 1 + (self.width + 1) // 2

    @property
    def head(self) -> bytes:
        header = _chunk(b"IHDR" + struct.pack(">IIBBBBB", self.width, self.height, 4, 3, 0, 0, 0))
        return SIGNATURE + header + _chunk(b"PLTE" + bytes(value for colour in self.palette for value in colour))

    @classmethod
    def of(cls, png: bytes) -> "Format":
        width, height = struct.unpack_from(">II", png, 16)
        (length,) = struct.unpack_from(">I", png, 33)
        return cls(height, width, list(struct.iter_unpack("BBB", png[41 : 41 + length])))

    def render(self, draw: Callable[[Array, Array], None], rows: Array, ready: Array) -> pa.Array:
        """A PNG for each of `rows` that is `ready`, and null for the others.

        `draw(rows, scanlines)` fills one image for each row with `pack`. Few are drawn at a time, to stay in cache.
        """
        head, compress, drawn = self.head, isal_zlib.compress, rows[ready]
        scanlines = np.zeros((AT_A_TIME, self.height, self._line), np.uint8)
        images = []
        for start in range(0, len(drawn), AT_A_TIME):
            some = drawn[start : start + AT_A_TIME]
            draw(some, scanlines[: len(some)])
            images += [
                head + _chunk(b"IDAT" + compress(lines, LEVEL, WINDOW_BITS)) + END for lines in scanlines[: len(some)]
            ]
        encoded = pa.array(images, pa.large_binary())
        return encoded if ready.all() else encoded.take(pa.array(np.cumsum(ready) - 1, mask=~ready))

    def decode(self, streams: Sequence[memoryview]) -> Array:
        """uint8 [B, 3, height, width], or one channel for a grey palette, from what `stream_span` locates."""
        size, inflate = self.height * (self._line), isal_zlib.decompress
        out = np.empty((len(streams), len(self._pairs), self.height, 2 * (self._line - 1)), np.uint8)
        for start in range(0, len(streams), AT_A_TIME):
            lines = b"".join([inflate(stream, -15, size) for stream in streams[start : start + AT_A_TIME]])
            shaped = np.frombuffer(lines, np.uint8).reshape(-1, self.height, size // self.height)
            _expand(shaped, self._pairs, out[start : start + AT_A_TIME].view(np.uint16))
        return np.ascontiguousarray(out[..., : self.width])

    @cached_property
    def _pairs(self) -> Array:
        """For each channel, the two pixels that each byte of a scanline stands for."""
        colours = np.zeros((16, 3), np.uint16)
        colours[: len(self.palette)] = self.palette
        pairs = (colours[:, None] | colours[None, :] << 8).reshape(256, 3).T
        return pairs[: 1 if (pairs == pairs[0]).all() else 3].copy()

    @property
    def stream_span(self) -> tuple[int, int]:
        """How many bytes of a PNG come before its raw deflate stream, and how many after."""
        return len(self.head) + 8 + 2, 4 + 4 + len(END)


@kernel
def pack(pixels: Array, lines: Array) -> None:
    """Write one image's palette indices [height, width] as scanlines: a filter byte, then two pixels a byte."""
    for y in range(pixels.shape[0]):
        row, line = pixels[y], lines[y, 1:]
        for x in range(len(line)):
            line[x] = row[2 * x] << 4 | row[2 * x + 1]


@kernel
def _expand(lines: Array, pairs: Array, out: Array) -> None:
    for image in range(lines.shape[0]):
        for channel in range(len(pairs)):
            for y in range(lines.shape[1]):
                line, row, table = lines[image, y, 1:], out[image, channel, y], pairs[channel]
                for x in range(len(line)):
                    row[x] = table[line[x]]


@kernel
def height_of(value: float, bottom: float, top: float, panel: tuple[int, int]) -> int:
    """The pixel row of a value within a panel's first and last row. A flat range is drawn in the middle.

    Prices on a grid often fall exactly between two rows; the small bias keeps rounding noise from choosing.
    """
    share = (value - bottom) / (top - bottom) if top - bottom > 1e-6 * abs(top) else 0.5
    return min(max(panel[1] - int(share * (panel[1] - panel[0]) + 0.500001), panel[0]), panel[1])


@kernel
def column(pixels: Array, x: int, one_end: int, other_end: int, colour: int) -> None:
    for y in range(min(one_end, other_end), max(one_end, other_end) + 1):
        pixels[y, x] = colour


@kernel
def polyline(pixels: Array, heights: Array, left: int, pitch: int, colour: int) -> None:
    """Join points that are `pitch` columns apart with an unbroken line."""
    y = heights[0]
    pixels[y, left] = colour
    for point in range(1, len(heights)):
        start, rise = heights[point - 1], heights[point] - heights[point - 1]
        for step in range(1, pitch + 1):
            reached = int(start + rise * step / pitch + 0.5)
            column(pixels, left + (point - 1) * pitch + step, y + np.sign(reached - y), reached, colour)
            y = reached
