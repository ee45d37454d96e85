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
    theirs, ours = pd.Series(values).where(taking).groupby(groups), sections.Sections(groups)
    count = theirs.transform("count")
    with np.errstate(invalid="ignore"):
        pairs = [
            *zip(ours.ranks(values), (theirs.rank(), count), strict=True),
            (ours.centred_ranks(values), ((theirs.rank() - 1) / (count - 1) - 0.5).fillna(0)),
            (ours.mean(values), theirs.transform("mean")),
            (ours.quantile(values, 0.3), theirs.transform("quantile", 0.3)),
        ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected.where(taking), atol=1e-12)


def test_no_row_takes_part():
    assert np.isnan(sections.Sections(np.full(3, -1)).centred_ranks(np.ones(3))).all()
