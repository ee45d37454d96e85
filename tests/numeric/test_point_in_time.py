import numpy as np
import pytest

from featurestore.numeric.point_in_time import latest_known, latest_known_by_group, values_at


@pytest.mark.parametrize("seed", range(20))
def test_the_latest_known_entry_matches_a_scan(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, 6, 4)
    group_of, starts = np.repeat(np.arange(4), sizes), np.append(0, sizes.cumsum())
    known_at = np.concatenate([np.sort(rng.integers(-5, 5, size)) for size in sizes]).astype("M8[D]")
    groups, times = rng.integers(-1, 4, 60), (12 * rng.integers(-14, 14, 60)).astype("M8[h]")
    times[0] = np.datetime64("NaT", "h")
    max_age = np.timedelta64(seed % 3, "D") if seed % 2 else None
    expected = []
    for group, time in zip(groups, times, strict=True):
        usable = (group_of == group) & (known_at <= time) & (True if max_age is None else time - known_at <= max_age)
        expected.append(max(np.flatnonzero(usable), default=-1))
    assert latest_known_by_group(known_at, starts, groups, times, max_age=max_age).tolist() == expected


def test_an_empty_series_gives_nulls():
    positions = latest_known(np.zeros(0, "M8[us]"), np.zeros(2, "M8[us]"), max_age=np.timedelta64(1, "D"))
    assert np.isnan(values_at(np.zeros(0), positions)).tolist() == [True, True]
