import pandas as pd
import pytest

from support import PRICES, REAL, market, minutes, needs_real_data


def test_each_fault_is_found_with_its_symbol_and_date(build):
    bars = market(["CLEAN", "GAP", "HUNDRED", "ODD", "SPLIT", "STALE"], 60).set_index(["symbol", "date"])
    day = bars.loc["CLEAN"].index
    bars.loc[("HUNDRED", day[59]), PRICES] *= 100
    bars.loc[("ODD", day[5]), "open"] = 1000
    bars.loc[("SPLIT", day[30:]), PRICES] = (
        bars.loc[("SPLIT", day[30:]), PRICES] * bars.close["SPLIT", day[29]] / bars.close["SPLIT", day[30]] / 2
    ).to_numpy()
    bars.loc[("STALE", day[10:20]), :] = [*[bars.close["STALE", day[9]]] * 4, 0]
    bars = bars.drop([("GAP", date) for date in day[20:23]]).reset_index()
    extra = bars[bars.symbol == "ODD"][:2].assign(date=[day[0], pd.Timestamp("2020-01-05")])
    found = build(pd.concat([bars, extra])).check_data()
    assert [(row.symbol, row.date, row.fault) for row in found.itertuples()] == [
        ("GAP", day[23], "gap"),
        ("HUNDRED", day[59], "100x price"),
        ("ODD", day[0], "duplicate"),
        ("ODD", pd.Timestamp("2020-01-05"), "off calendar"),
        ("ODD", day[5], "impossible bar"),
        ("SPLIT", day[30], "missed split"),
        ("STALE", day[10], "stale run"),
        ("STALE", day[10], "zero-volume run"),
    ]


@needs_real_data
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("4063-T-1d-bad-stock-split", "missed split"),
        ("ALPHA-PA-1d-bad-stock-split", "missed split"),
        ("AET-L-1d-100x-error", "100x price"),
        ("8TRA-DE-1d-missing-div-adjust", "missed adjustment"),
    ],
)
def test_real_faults_are_found_and_their_repairs_pass(name, fault, build):
    broken, repaired = (
        build(REAL / "market/vendor_faults" / f"{name}{end}.csv", name=f"x{end}").check_data() for end in ("", "-fixed")
    )
    assert set(broken.fault[broken.serious]) == {fault}
    assert not repaired.serious.any()


@needs_real_data
def test_the_clean_control_passes(build):
    assert build(REAL / "market/vendor_faults/CALM-1d-no-bad-divs.csv").check_data().empty


def test_a_session_that_is_cut_short_is_found(build):
    bars = pd.concat([minutes("2019-06-03"), minutes("2019-06-04")[:17], minutes("2019-06-05")])
    found = build(bars, pipelines=[]).check_data().query("fault == 'short session'")
    assert found.detail.tolist() == ["17 bars, where about 240 are usual"]
