import numpy as np
import pandas as pd
import pytest

import featurestore as fs
from featurestore.market import calendars, checks
from support import PRICES, REAL, market, minutes, needs_real_data, sessions, with_split


def test_each_fault_is_found_with_its_symbol_and_date(build):
    bars = market(["CLEAN", "GAP", "HUNDRED", "ODD", "SPLIT", "STALE"], 60).set_index(["symbol", "date"])
    day = bars.loc["CLEAN"].index
    bars.loc[("HUNDRED", day[59]), PRICES] *= 100
    bars.loc[("ODD", day[5]), "open"] = 1000
    bars.loc[("SPLIT", day[30:]), PRICES] = (
        bars.loc[("SPLIT", day[30:]), PRICES] * bars.close["SPLIT", day[29]] / bars.close["SPLIT", day[30]] / 2
    ).to_numpy()
    bars.loc[("STALE", day[10:20]), :] = [*[bars.close["STALE", day[9]]] * 4, 4e5]
    bars.loc[("STALE", day[30:40]), "volume"] = 0
    bars = bars.drop([("GAP", date) for date in day[20:23]]).reset_index()
    extra = bars[bars.symbol == "ODD"][:2].assign(date=[day[0], pd.Timestamp("2020-01-05")])
    with pytest.raises(fs.IncompleteBuild, match="1 split"):
        build(pd.concat([bars, extra]))
    found = fs.load("all").check_data()
    assert [(row.symbol, row.date, row.fault) for row in found.itertuples()] == [
        ("GAP", day[23], "gap"),
        ("HUNDRED", day[59], "100x price"),
        ("ODD", day[0], "duplicate"),
        ("ODD", pd.Timestamp("2020-01-05"), "off calendar"),
        ("ODD", day[5], "impossible bar"),
        ("SPLIT", day[30], "missed split"),
        ("STALE", day[10], "stale run"),
        ("STALE", day[30], "zero-volume run"),
    ]


def test_a_split_that_the_source_does_not_list_fails_the_build_that_brings_it(build):
    bars = with_split(market(["AAA", "BBB"], 60), "BBB", 40, 2).drop(columns="split")
    day = bars.date.unique()
    build(bars[bars.date < day[40]])
    with pytest.raises(fs.IncompleteBuild, match=rf"1 split \(BBB on {day[40]:%Y-%m-%d}\)"):
        build(bars[bars.date.between(day[38], day[40])])
    assert build(bars).manifest.market["last_date"] == f"{day[-1]:%Y-%m-%d}"


@pytest.mark.parametrize("ratio", [2, 10])
def test_a_crash_on_heavy_trading_is_no_split(build, ratio):
    bars = with_split(market(["AAA"], 60), "AAA", 40, ratio).drop(columns="split")
    bars.loc[40, "volume"] = 20 * ratio * bars.volume[:40].median()
    assert not build(bars).report.problems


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


DAYS = sessions(500).to_numpy("M8[D]")
EX_DATES = np.arange(40, 500, 63)


def history(seed=0, paid=0.015):
    """The stored columns of a calm share whose price falls by each quarterly dividend."""
    rng, step = np.random.default_rng(seed), np.ones(len(DAYS))
    step[EX_DATES] = 1 / (1 - paid)
    overnight, daytime = rng.standard_t(5, (2, len(DAYS))) * [[0.004], [0.007]]
    close = 50 * np.exp(np.cumsum(overnight + daytime)) / np.cumprod(step)
    opened = close / np.exp(daytime)
    prices = {"open": opened, "high": np.maximum(opened, close), "low": np.minimum(opened, close), "close": close}
    same = dict.fromkeys(("symbol", "listing"), np.zeros(len(DAYS), int)) | {"date": DAYS, "split": np.ones(len(DAYS))}
    volume = rng.uniform(1e5, 3e5, len(DAYS))
    return prices | same | {"adjustment": step, "volume": volume, "amount": np.full(len(DAYS), np.nan)}


def found_in(rows):
    found = checks.findings(["AAA"], rows, lambda symbol: calendars.sessions("XNYS", DAYS[0], DAYS[-1]))
    return [(int(DAYS.searchsorted(np.datetime64(row.date, "D"))), row.fault) for row in found.itertuples()]


def scale(rows, names, days, factor):
    for name in names:
        rows[name][days] *= factor
    return rows


@pytest.mark.parametrize("paid", [0.0002, 0.001, 0.015, 0.08])
def test_right_dividends_of_any_size_raise_no_alarm(paid):
    assert [found for seed in range(20) if (found := found_in(history(seed, paid)))] == []


@pytest.mark.parametrize(
    ("paid", "listed", "expected"),
    [
        (0.004, {103: 0.4}, (103, "dividend too large")),
        (0.06, {103: 0.11}, (103, "dividend too large")),
        (0.015, {120: 0.07}, (120, "dividend too large")),
        (0.015, {103: 0.00015}, (103, "dividend too small")),
        (0.015, {99: 0.015}, (99, "duplicate dividend")),
        (0.08, {103: 0, 98: 0.08}, (98, "misdated dividend")),
    ],
    ids=["in pence", "a gain counted twice", "phantom", "in pounds", "duplicated", "a week early"],
)
def test_a_bad_dividend_is_found(paid, listed, expected):
    rows = history(paid=paid)
    for day, share in listed.items():
        rows["adjustment"][day] = 1 / (1 - share)
    assert found_in(rows) == [expected]


def test_dividends_that_are_all_a_hundredth_are_found_together():
    rows = history()
    rows["adjustment"][EX_DATES] = 1.00015
    found = found_in(rows)
    assert len(found) > 5
    assert set(found) <= {(day, "dividend too small") for day in EX_DATES}


def test_a_missed_split_is_found_on_a_moving_day_and_a_crash_is_not():
    rows = scale(history(), PRICES, slice(200, None), 0.5)
    scale(rows, ["low", "close"], 200, 0.94)
    assert found_in(rows) == [(200, "missed split")]
    assert found_in(scale(rows, ["volume"], 200, 20)) == []


def test_a_split_of_an_odd_ratio_that_is_applied_on_the_wrong_day_is_found():
    rows = scale(history(), PRICES, slice(200, None), 0.8)
    assert found_in(scale(rows, ["split", "adjustment"], 205, 1.25)) == [(200, "missed split"), (205, "missed split")]


def test_a_switch_of_the_volumes_unit_is_found_with_or_without_amounts():
    rows = history()
    amount = rows["volume"] * rows["close"]
    assert found_in(scale(rows, ["volume"], slice(300, None), 0.01)) == [(300, "volume unit")]
    assert found_in(scale(rows, ["volume"], 100, 0.01) | {"amount": amount}) == [
        (100, "volume unit"),
        (300, "volume unit"),
    ]


def test_a_long_halt_is_one_finding():
    faults = pd.DataFrame({"symbol": "AAA", "fault": "halt", "date": DAYS[[*range(10), 200]].astype("M8[s]")})
    assert [detail.partition(":")[0] for detail in checks.set_aside(faults).detail] == [
        "10 rows, to 2020-01-15",
        "the bar is flat and has no volume",
    ]
