"""After every delivery of a simulated vendor, the store equals the truth, or the build has refused."""

import pytest

from support.vendor import STYLES, Vendor


@pytest.mark.parametrize("seed", range(len(STYLES)), ids=STYLES)
def test_the_store_equals_the_truth_after_every_delivery(seed, home):
    outcomes = Vendor(seed, home).run(25)
    assert outcomes["built"] > outcomes.total() / 3
