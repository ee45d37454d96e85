"""How many input tokens an attached image is billed as.

Providers count by the image's size in pixels, not by its bytes. OpenAI has two rules: tiles of 512 pixels for the
gpt-4o family, and patches of 32 pixels, each worth up to 2.46 tokens, for later models. Some other servers enlarge
every image to a fixed number of tokens.
"""

from math import ceil

# The tokens for an image and for each of its tiles. A longer name comes before any name that it starts with.
TILED = {"gpt-4o-mini": (2833, 5667), "gpt-4o": (85, 170)}
TILE, LONG_SIDE, SHORT_SIDE = 512, 2048, 768
PATCH, MOST_TOKENS_A_PATCH = 32, 2.46
# What the budget reserves, at least, for an image that goes to a model whose rule is not known.
UNKNOWN_RULE_TOKENS = 1536


def likely_image_tokens(model: str, width: int, height: int) -> int:
    """Estimate the tokens of one image, for a plan.

    Parameters
    ----------
    model : str
        The model's name, with or without a provider's prefix or a date.
    width, height : int
        The image's size in pixels.

    Returns
    -------
    int
        The exact count for the gpt-4o family, and otherwise the higher count of OpenAI's two rules.

    Examples
    --------
    >>> likely_image_tokens("gpt-4o", 1024, 1024)
    765
    """
    if rates := _tile_rates(model):
        return _tiled(rates, width, height)
    patches = ceil(width / PATCH) * ceil(height / PATCH)
    return max(_tiled(TILED["gpt-4o"], width, height), ceil(patches * MOST_TOKENS_A_PATCH))


def image_tokens(model: str, width: int, height: int) -> int:
    """Give the tokens that a budget reserves for one image. The parameters are those of `likely_image_tokens`.

    Examples
    --------
    >>> image_tokens("gpt-4o", 112, 112), image_tokens("my-model", 112, 112)
    (255, 1536)
    """
    likely = likely_image_tokens(model, width, height)
    return likely if _tile_rates(model) else max(likely, UNKNOWN_RULE_TOKENS)


def _tile_rates(model: str) -> tuple[int, int] | None:
    return next((rates for name, rates in TILED.items() if name in model.lower()), None)


def _tiled(rates: tuple[int, int], width: int, height: int) -> int:
    """A large image is first shrunk to fit `LONG_SIDE` by `SHORT_SIDE`."""
    scale = min(1, LONG_SIDE / max(width, height), SHORT_SIDE / min(width, height))
    across, down = (ceil(max(1, round(side * scale)) / TILE) for side in (width, height))
    return rates[0] + rates[1] * across * down
