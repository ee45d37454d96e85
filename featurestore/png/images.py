"""Images as 4-bit palette PNGs: small on disk, readable anywhere, and quick to turn back into pixels."""

import struct
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from featurestore.numeric.arrays import Array
from featurestore.numeric.kernels import kernel
from featurestore.png.scanlines import code_table, deflate

SIGNATURE = b"\x89PNG\r\n\x1a\n"
AT_A_TIME = 64


def _chunk(tagged: bytes) -> bytes:
    return b"%b%b%b" % ((len(tagged) - 4).to_bytes(4), tagged, zlib.crc32(tagged).to_bytes(4))


END = np.frombuffer(_chunk(b"IEND"), np.uint8)
FRAMING = 12 + len(END)  # The length, tag and checksum of the chunk of pixels, and the end.
IDAT = np.frombuffer(b"IDAT", np.uint8)
# What each byte adds to a CRC when 0 to 3 more bytes follow it.
CRC = np.array(
    [
        [zlib.crc32(bytes([byte]) + bytes(more)) ^ zlib.crc32(bytes(1 + more)) for byte in range(256)]
        for more in range(4)
    ],
    np.uint32,
)


@dataclass(frozen=True)
class Format:
    """An image's size, and its palette of up to 16 RGB colours.

    Parameters
    ----------
    height, width : int
        The size in pixels.
    palette : sequence of (int, int, int)
        The colours. A pixel's value is its place in this list.

    Examples
    --------
    >>> Format(64, 60, [(0, 0, 0), (255, 255, 255)]).channels
    1
    """

    height: int
    width: int
    palette: Sequence[tuple[int, int, int]]

    @property
    def line(self) -> int:
        """The bytes in a scanline: one for its filter, and then two pixels to each."""
        return 1 + (self.width + 1) // 2

    @property
    def channels(self) -> int:
        """1 for a grey palette, and otherwise 3."""
        return 1 if all(red == green == blue for red, green, blue in self.palette) else 3

    @cached_property
    def head(self) -> bytes:
        """The bytes with which every PNG of this format starts, up to its chunk of pixels."""
        header = _chunk(b"IHDR" + struct.pack(">IIBBBBB", self.width, self.height, 4, 3, 0, 0, 0))
        return SIGNATURE + header + _chunk(b"PLTE" + bytes(value for colour in self.palette for value in colour))

    @classmethod
    def of(cls, file: bytes | memoryview) -> "Format | None":
        """Read the format of an image file, if it is a PNG laid out as `render` writes them."""
        if len(file) < 41 or file[37:41] != b"PLTE":
            return None
        (width, height), (length,) = struct.unpack_from(">II", file, 16), struct.unpack_from(">I", file, 33)
        if not 0 < length <= min(48, len(file) - 41) or length % 3 or not width * height:
            return None
        found = cls(height, width, list(struct.iter_unpack("BBB", file[41 : 41 + length])))
        return found if found.matches(file) else None

    def matches(self, file: bytes | memoryview) -> bool:
        """Whether a file is `head`, one chunk of pixels and the end, with nothing else."""
        size = len(self.head)
        length = max(len(file) - size - FRAMING, 0)
        return bytes(file[: size + 8]) == self.head + length.to_bytes(4) + b"IDAT"

    def render(self, draw: Callable[[Array, Array], None], rows: Array, ready: Array) -> pa.Array:
        """A PNG for each of `rows` that is `ready`, and null for the others.

        `draw(rows, scanlines)` fills one image for each row with `pack`. Few are drawn at a time, to stay in cache.
        """
        drawn, head = rows[ready], np.frombuffer(self.head, np.uint8)
        scanlines = np.zeros((AT_A_TIME, self.height, self.line), np.uint8)
        room = np.empty(AT_A_TIME * (2 * scanlines[0].size + 512), np.uint8)
        header, table = code_table(len(self.palette), self.line)
        pieces, sizes = [], np.zeros(len(drawn) + 1, np.int64)
        for start in range(0, len(drawn), AT_A_TIME):
            some = drawn[start : start + AT_A_TIME]
            draw(some, scanlines[: len(some)])
            used = _encode(scanlines[: len(some)], head, header, table, room, sizes[start + 1 :])
            pieces.append(room[:used].tobytes())
        buffers = [None, pa.py_buffer(np.cumsum(sizes)), pa.py_buffer(b"".join(pieces))]
        encoded = pa.Array.from_buffers(pa.large_binary(), len(drawn), buffers)
        return encoded if ready.all() else encoded.take(pa.array(np.cumsum(ready) - 1, mask=~ready))


@kernel
def _encode(images: Array, head: Array, header: Array, table: Array, out: Array, sizes: Array) -> int:
    """Write whole PNG files one after another into `out`. Returns the bytes used."""
    size, used = images[0].size, 0
    differs, words = np.empty(-(-size // 64) * 64, np.uint8), np.empty(size // 2 + 128, np.uint32)
    words[0] = IDAT[0] | IDAT[1] << 8 | IDAT[2] << 16 | IDAT[3] << 24
    tagged = words.view(np.uint8)
    for number in range(len(images)):
        length = deflate(images[number].reshape(-1), images.shape[2], header, table, differs, words[1:])
        crc = np.uint32(0xFFFFFFFF)
        for word in words[: 1 + length // 4]:
            x = crc ^ word
            crc = np.uint32(CRC[3, x & 255] ^ CRC[2, x >> 8 & 255] ^ CRC[1, x >> 16 & 255] ^ CRC[0, x >> 24])
        for byte in tagged[4 + length // 4 * 4 : 4 + length]:
            crc = np.uint32(CRC[0, (crc ^ byte) & 255] ^ crc >> 8)
        at = _append(out, used, head)
        at = _append(out, _append_number(out, at, length), tagged[: 4 + length])
        at = _append(out, _append_number(out, at, int(crc) ^ 0xFFFFFFFF), END)
        sizes[number], used = at - used, at
    return used


@kernel
def _append(out: Array, at: int, data: Array) -> int:
    target = out[at:]
    for index in range(len(data)):
        target[index] = data[index]
    return at + len(data)


@kernel
def _append_number(out: Array, at: int, number: int) -> int:
    for index in range(4):
        out[at + index] = number >> (24 - 8 * index) & 255
    return at + 4


@kernel
def pack(pixels: Array, lines: Array) -> None:
    """Write one image's pixels as PNG scanlines, each a filter byte and then two pixels to a byte.

    Parameters
    ----------
    pixels : ndarray of uint8, shape (height, width)
        The palette index of each pixel. The width must be even, so pad an odd one.
    lines : ndarray of uint8, shape (height, 1 + width // 2)
        Where to write them: one image of the scanlines that `Format.render` hands to its `draw`.
    """
    for y in range(pixels.shape[0]):
        row, line = pixels[y], lines[y, 1:]
        for x in range(len(line)):
            line[x] = row[2 * x] << 4 | row[2 * x + 1]


@kernel
def height_of(value: float, bottom: float, top: float, panel: tuple[int, int]) -> int:
    """The pixel row of a value within a panel's first and last row. A flat range is drawn in the middle.

    Prices on a grid often fall exactly between two rows; the small bias keeps rounding noise from choosing.

    Parameters
    ----------
    value : float
        The value to place.
    bottom, top : float
        The values at the panel's lower and upper edges.
    panel : (int, int)
        The panel's first and last row of pixels, counted from the top.

    Returns
    -------
    int
        A row within the panel.

    Examples
    --------
    >>> height_of(7.5, 0.0, 10.0, (0, 100))
    25
    """
    share = (value - bottom) / (top - bottom) if top - bottom > 1e-6 * abs(top) else 0.5
    return min(max(panel[1] - int(share * (panel[1] - panel[0]) + 0.500001), panel[0]), panel[1])
