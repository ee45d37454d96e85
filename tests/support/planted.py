"""Markets in which a chosen part of the past decides the next return."""

import numpy as np

import featurestore as fs

from . import market

SYMBOLS, DAYS = [f"S{number:02}" for number in range(24)], 380
EVERYTHING = "indicators,visibility,charts,analyses,embeddings,scaled,scaled_ranks,jkx,alpha158,ranker"


def bars(kind, seed=0):
    rng, shape = np.random.default_rng(seed), (len(SYMBOLS), DAYS)
    noise, sign = rng.normal(0, 0.01, shape), rng.choice([-1.0, 1.0], shape)
    gap, wick, volume = rng.normal(0, 0.003, shape), np.full(shape, 0.004), rng.uniform(1e5, 2e5, shape)
    change = noise.copy()
    if kind == "momentum":
        for day in range(1, DAYS):
            change[:, day] += 0.7 * change[:, day - 1]
    elif kind == "candle":
        gap = -0.04 * sign
        change[:, 1:] += 0.01 * sign[:, :-1]
    elif kind == "sector":
        for first in range(0, shape[0], 3):
            change[first : first + 3, 1:] += (
                0.5 * (noise[first : first + 3].sum(axis=0) - noise[first : first + 3])[:, :-1]
            )
    close = 100 * np.exp(change.cumsum(axis=1))
    opened = (close if kind == "candle" else close / np.exp(change)) * np.exp(gap)
    prices = {
        "open": opened,
        "high": np.maximum(opened, close) * (1 + wick),
        "low": np.minimum(opened, close) / (1 + wick),
        "close": close,
    }
    return market(SYMBOLS, DAYS).assign(
        **{name: values.ravel() for name, values in (prices | {"volume": volume}).items()}
    )


def build(kind, folder, pipelines=EVERYTHING, **settings):
    (folder / "sectors.csv").write_text(
        "symbol,sector\n" + "".join(f"{symbol},{at // 3}\n" for at, symbol in enumerate(SYMBOLS))
    )
    places = {"sectors": folder / "sectors.csv", "store": folder / "store", "cache": folder / "cache"}
    return fs.build(universe="all", name=kind, source=bars(kind), pipelines=pipelines, **places, **settings)
