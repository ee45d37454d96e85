"""Turn a column of encoded images into batches of pixels."""

import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from featurestore.errors import FeaturestoreError, first_line
from featurestore.numeric.arrays import Array
from featurestore.png.images import Format
from featurestore.png.inflate import decode_own

if TYPE_CHECKING:
    from PIL.Image import Image

Encoded = bytes | memoryview


class ImageDecoder:
    """Decodes images of one size. Our own palette PNGs are decoded in bulk, and any other image by Pillow.

    Parameters
    ----------
    name : str
        The column's name, for errors.
    examples : sequence of bytes
        Some of its images. The first gives the size, and there is one channel only if all of them are grey.
    """

    def __init__(self, name: str, examples: Sequence[Encoded]) -> None:
        self.name = name
        self._format = Format.of(examples[0]) if examples else None
        if self._format and all(map(self._format.matches, examples)):
            self.shape = (self._format.channels, self._format.height, self._format.width)
            return
        images = [open_image(example, name) for example in examples]
        width, height = images[0].size if images else (0, 0)
        self._format, self.shape = None, (1 if images and all(map(_is_grey, images)) else 3, height, width)

    def decode(self, files: Sequence[Encoded], before_pillow: Callable[[], None] = lambda: None) -> Array:
        """Decode some images as uint8 of shape (images, channels, height, width). Transparency is left out.

        `before_pillow` is called first if they do not all take the fast path, which checks each file's checksum.
        """
        if self._format and (pixels := decode_own(self._format, files)) is not None:
            return pixels
        before_pillow()
        out = np.empty((len(files), *self.shape), np.uint8)
        for planes, file in zip(out, files, strict=True):
            planes[:] = self._planes(open_image(file, self.name))
        return out

    def _planes(self, image: "Image") -> Array:
        channels, height, width = self.shape
        if image.size != (width, height):
            raise FeaturestoreError(
                f"{self.name} holds images of mixed sizes, {width}x{height} and {image.width}x{image.height}, which "
                "cannot share a batch; draw them all at one size."
            )
        planes = np.asarray(image.convert("RGB")).transpose(2, 0, 1)
        if channels == 1 and (planes != planes[0]).any():
            raise FeaturestoreError(f"{self.name} holds a few colour images among grey ones; save them all as RGB.")
        return planes[:channels]


def open_image(file: Encoded, name: str) -> "Image":
    """Decode one PNG or JPEG of the column `name` as a Pillow image with 8 bits to a channel."""
    from PIL import Image, UnidentifiedImageError

    try:
        image: Image.Image = Image.open(io.BytesIO(file), formats=("PNG", "JPEG"))
        image.load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = "" if isinstance(error, UnidentifiedImageError) else f" ({first_line(error)})"
        raise FeaturestoreError(
            f"{name} holds a file that is no whole PNG or JPEG{reason}; mend its pipeline."
        ) from None
    image.info.pop("transparency", None)
    # Pillow would clip 16-bit grey to 255, where it scales 16-bit colour.
    return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8)) if image.mode.startswith("I") else image


def _is_grey(image: "Image") -> bool:
    if image.mode != "P":
        return image.mode in ("1", "L", "LA")
    colours = np.reshape(image.getpalette() or [], (-1, 3))
    return bool((colours == colours[:, :1]).all())
