"""Images in prompts.

A prompt is one string everywhere: in keys, caches, batches and the store. An attached image is a data URL at its end,
after a record separator, so the image is part of the cache key. It becomes a part of the message only in the request.
"""

import base64
import io
import re
from collections.abc import Sequence
from typing import Any

from featurestore.errors import FeaturestoreError

SEPARATOR = "\x1e"
DATA_URL = re.compile(r"data:image/\w+;base64,[A-Za-z0-9+/=]+")


def with_images(text: str, images: Sequence[bytes] = ()) -> str:
    """Attach images to a prompt, for a model that can see.

    Parameters
    ----------
    text : str
        The prompt. A record separator in it becomes a space, so that no text can pass for an image.
    images : sequence of bytes
        PNG or JPEG files.

    Returns
    -------
    str
        A prompt for `Client.plan` and `Client.ask`.

    Examples
    --------
    >>> client.ask([with_images("A breakout?", [Path("chart.png").read_bytes()])], budget=0.01)  # doctest: +SKIP
    """
    urls = [f"data:image/{_described(image)[0]};base64,{base64.b64encode(image).decode()}" for image in images]
    return SEPARATOR.join([text.replace(SEPARATOR, " "), *urls])


def split_images(prompt: str) -> tuple[str, list[str]]:
    """Give a prompt's text, and the data URLs of its images."""
    text, *urls = prompt.split(SEPARATOR)
    return (text, urls) if all(map(DATA_URL.fullmatch, urls)) else (prompt, [])


def message_content(prompt: str) -> str | list[dict[str, Any]]:
    """Give a prompt as the content of a Chat Completions message."""
    text, urls = split_images(prompt)
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"type": "text", "text": text}, *images] if urls else prompt


def prompt_of(content: str | list[dict[str, Any]]) -> str:
    """Undo `message_content`."""
    if isinstance(content, str):
        return content
    return SEPARATOR.join([content[0]["text"], *(part["image_url"]["url"] for part in content[1:])])


def image_size(url: str) -> tuple[int, int]:
    """Give the width and height of the image in a data URL."""
    return _described(base64.b64decode(url.partition(",")[2]))[1]


def _described(image: bytes) -> tuple[str, tuple[int, int]]:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(image), formats=("PNG", "JPEG")) as opened:
            return str(opened.format).lower(), opened.size
    except UnidentifiedImageError:
        raise FeaturestoreError("An image for a prompt must be a PNG or a JPEG; convert it.") from None
