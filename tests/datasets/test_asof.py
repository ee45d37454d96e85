import datetime

import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from support import table


def test_events_keep_their_order_and_match_pandas(full):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2019-05-20", tz="UTC") + pd.to_timedelta(rng.integers(0, 520 * 24, 3000), "h")
    events = pd.DataFrame(
        {"symbol": rng.choice(["AAA", "BBB", "CCC", "DDD", "NOPE"], 3000), "time": times.as_unit("us")},
        index=rng.permutation(3000),
    )
    stored = table(full, "indicators")[["symbol", "time", "rsi_14"]].assign(
        close=table(full).close, text=table(full, "analyses").text
    )
    for age in (None, "3D"):
        expected = pd.merge_asof(
            events.reset_index().sort_values("time"),
            stored.sort_values("time"),
            on="time",
            by="symbol",
            tolerance=age and pd.Timedelta(age),
        )
        found = full.asof(events, ["rsi_14", "bars.close", "texts.text"], max_age=age).set_axis(
            [*events, "rsi_14", "close", "text"], axis=1
        )
        pd.testing.assert_frame_equal(
            found, expected.set_index("index").rename_axis(None).loc[events.index], check_dtype=False
        )


@pytest.mark.parametrize(
    ("time", "day"),
    [
        ("2020-03-03 10:00", 2),
        ("2020-03-03 16:00", 3),
        ("2020-03-03T20:59:59Z", 2),
        ("2020-03-03", 3),
        (datetime.date(2020, 3, 3), 3),
        (pd.Timestamp("2020-03-03"), 3),
        (pd.Timestamp("2020-03-03", tz="UTC"), 2),
    ],
)
def test_an_event_sees_only_bars_that_had_closed(time, day, full):
    events = pd.DataFrame({"symbol": ["aaa", "AAA", None], "time": [time, None, time]})
    found = full.asof(events, ["rsi_14"]).rsi_14
    assert found[0] == table(full, "indicators", f"symbol = 'AAA' AND date = '2020-03-0{day}'").rsi_14[0]
    assert found[1:].isna().all()


def test_no_events_and_wrong_names(full):
    events = pd.DataFrame({"symbol": [], "time": []})
    assert list(full.asof(events, ["close"])) == ["symbol", "time", "close"]
    with pytest.raises(fs.FeaturestoreError, match="did you mean 'rsi_14'"):
        full.asof(events, ["rsi14"])
