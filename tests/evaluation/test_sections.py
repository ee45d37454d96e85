"""Statistics within groups, against pandas."""

import numpy as np
import pandas as pd
import pytest

from featurestore.numeric import sections


@pytest.mark.parametrize("cells", [1, 100, 10**6])
@pytest.mark.parametrize("seed", range(3))
def test_groups_of_any_size_equal_pandas_however_many_share_a_panel(monkeypatch, cells, seed):
    monkeypatch.setattr(sections, "PANEL_CELLS", cells)
    rng = np.random.default_rng(seed)
    groups, values = rng.geometric(0.1, 400) - 2, rng.choice([*range(12), np.nan, np.inf, -np.inf], 400)
    taking = (groups >= 0) & np.isfinite(values)
    theirs, ours = pd.Series(values).where(taking).groupby(groups), sections.Sections(groups * 10 ** (6 * seed))
    count = theirs.transform("count")
    with np.errstate(invalid="ignore"):
        pairs = [
            *zip(ours.ranks(values), (theirs.rank(), count), strict=True),
            (ours.centred_ranks(values), ((theirs.rank() - 1) / (count - 1) - 0.5).fillna(0)),
            (ours.mean(values), theirs.transform("mean")),
            (ours.percentile_ranks(values), theirs.rank(pct=True)),
            (ours.demean(values), values - theirs.transform("mean")),
            (ours.scale(values), values / theirs.transform(lambda own: own.abs().sum())),
            (ours.quantile(values, 0.3), theirs.transform("quantile", 0.3)),
        ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected.where(taking), atol=1e-12)


def test_no_row_takes_part():
    assert np.isnan(sections.Sections(np.full(3, -1)).centred_ranks(np.ones(3))).all()


@pytest.mark.parametrize("spread", [3, 300, 10**6])
def test_values_that_differ_in_their_last_bits_are_ranked_exactly(spread):
    rng = np.random.default_rng(spread)
    values = rng.choice([-1.0, 1.0], 2000) * (1 + rng.integers(0, spread, 2000) * 2.0**-52)
    values[:4] = 0.0, -0.0, 5e-324, -5e-324
    groups = np.arange(2000) % 2
    np.testing.assert_array_equal(sections.Sections(groups).ranks(values)[0], pd.Series(values).groupby(groups).rank())


@pytest.mark.parametrize("seed", range(3))
def test_residuals_equal_least_squares(seed):
    rng = np.random.default_rng(seed)
    groups, sectors = rng.integers(-1, 4, 300), rng.integers(-1, 5, 300)
    y, size, value = rng.normal(size=(3, 300))
    y[:5], size[5:10] = np.nan, np.inf
    found = sections.Sections(groups).residuals(y, [size + 1e3, value, 2 * value, np.ones(300), sectors * 0.1], sectors)
    expected = np.full(300, np.nan)
    for group in range(4):
        rows = (groups == group) & (sectors >= 0) & np.isfinite(y + size)
        design = np.column_stack([np.eye(5)[sectors], size, value])[rows]
        expected[rows] = y[rows] - design @ np.linalg.lstsq(design, y[rows])[0]
    np.testing.assert_allclose(found, expected, atol=1e-9)
