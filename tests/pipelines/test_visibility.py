from fractions import Fraction

import networkx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ts2vg import HorizontalVG, NaturalVG

import featurestore as fs
from featurestore.pipelines.visibility.masks import visibility_masks
from support import REAL, market, needs_real_data, table, with_split


def edges(masks):
    return {(t - k, t) for t, mask in enumerate(masks) for k in range(1, 65) if int(mask) >> (k - 1) & 1}


def by_definition(values):
    y = list(values)
    pairs = [(a, b) for b in range(len(y)) for a in range(max(b - 64, 0), b)]
    return {(a, b) for a, b in pairs if all((y[c] - y[a]) * (b - a) < (y[b] - y[a]) * (c - a) for c in range(a + 1, b))}


def by_ts2vg(values):
    return {
        (min(edge), max(edge))
        for edge in NaturalVG().build(np.array(values, float)).edges
        if abs(edge[0] - edge[1]) <= 64
    }


def test_the_published_example():
    assert edges(visibility_masks(np.array([3.0, 1, 2, 4, 1]))) == {
        (0, 1),
        (0, 2),
        (0, 3),
        (1, 2),
        (1, 3),
        (2, 3),
        (3, 4),
    }


@given(
    st.lists(st.integers(-2, 2), min_size=2, max_size=90),
    st.sampled_from([5, 1000, 700_000]),
    st.sampled_from([100, 10**8]),
)
def test_ties_and_flat_runs_follow_exact_arithmetic(steps, level, per_unit):
    ticks = (level + np.cumsum(steps)).tolist()
    assert edges(visibility_masks(np.array(ticks) / per_unit)) == by_definition(ticks)


def test_all_eleven_stored_series_follow_exact_arithmetic(build):
    rng, bars = np.random.default_rng(1), market(["AAA"], 150)
    close = 2000 + np.cumsum(rng.integers(-2, 3, 150) * (np.arange(150) // 30 != 2))
    cents = {"close": close, "open": close + rng.integers(-1, 2, 150) * (np.arange(150) // 30 != 2)}
    cents |= {"high": np.maximum(*cents.values()) + (np.arange(150) % 3 == 0), "low": np.minimum(*cents.values())}
    volume = np.maximum(rng.integers(0, 4, 150), cents["high"] == cents["low"]) * 100  # A halt would be no bar.
    stored = table(
        build(bars.assign(**{name: x / 100 for name, x in cents.items()}, volume=volume), pipelines="visibility"),
        "visibility",
    )

    c, o, high, low = (list(map(Fraction, cents[name].tolist())) for name in ("close", "open", "high", "low"))
    ema = [sum(c[:10]) / 10]
    for value in c[10:]:
        ema.append(ema[-1] + (value - ema[-1]) * Fraction(2, 11))
    ranges = [(max(high[t - 9 : t + 1]), min(low[t - 9 : t + 1]), c[t]) for t in range(9, 150)]
    exact = {name: values.tolist() for name, values in cents.items()} | {
        "volume": volume.tolist(),
        "amount": (close * volume).tolist(),
        "sma_10": [sum(c[t - 9 : t + 1]) for t in range(9, 150)],
        "ema_10": ema,
        "mom_10": [c[t] - c[t - 10] for t in range(10, 150)],
        "willr_pos_10": [(top - x) / (top - bottom) if top > bottom else Fraction(1, 2) for top, bottom, x in ranges],
        "bop": [(c[t] - o[t]) / (high[t] - low[t]) if high[t] > low[t] else 0 for t in range(150)],
    }
    assert len(exact) == len(stored.columns) - 3 == 11
    for name, values in exact.items():
        assert edges(stored[name].dropna()) == by_definition(values), name


def test_the_sql_macro_expands_a_mask(full):
    row = full.sql(
        "SELECT close, visible_lags(close) AS lags FROM visibility WHERE close >= 1::UBIGINT << 40 LIMIT 1"
    ).iloc[0]
    assert sum(1 << (int(lag) - 1) for lag in row.lags) == row.close


@pytest.mark.parametrize(
    "source", ["sample", pytest.param(REAL / "market/us/djia_2010_2024.parquet", marks=needs_real_data)]
)
def test_real_graphs_equal_ts2vg(source):
    snapshot = fs.build(universe="AAPL,IBM,MSFT", source=source, pipelines="visibility")
    for symbol in ("AAPL", "IBM", "MSFT"):
        bars, stored = (table(snapshot, name, f"symbol = '{symbol}'") for name in ("adjusted_bars", "visibility"))
        for name in ("open", "high", "low", "close", "volume"):
            assert edges(stored[name]) == by_ts2vg(bars[name])


@given(st.lists(st.integers(-2, 2), min_size=2, max_size=90), st.sampled_from([0, 700_000]))
def test_horizontal_graphs_equal_ts2vg_through_ties(steps, level):
    ticks = level + np.cumsum(steps)
    expected = {(min(edge), max(edge)) for edge in HorizontalVG().build(ticks.astype(float)).edges}
    assert edges(visibility_masks(ticks / 100, kind="horizontal")) == {(a, b) for a, b in expected if b - a <= 64}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    bars = with_split(market(["AAA", "BBB"], 130).round({"close": 0}), "AAA", 100, 3)
    bars = bars.assign(high=bars[["high", "close"]].max(axis=1), low=bars[["low", "close"]].min(axis=1))
    measured = {"series": ["close"], "measures": ["degree", "clustering", "mean_degree", "mean_clustering"]}
    tables = {
        kind: {"pipeline": "visibility", "kind": kind, "window": window, **measured}
        for kind, window in (("natural", 64), ("horizontal", 20))
    }
    tables |= {f"long_{kind}": options | {"window": 129} for kind, options in tables.items()}
    return fs.build(universe="all", source=bars, pipelines=[], tables=tables, store=tmp_path_factory.mktemp("kinds"))


def peer_graph(snapshot, kind, length):
    close = table(snapshot, "adjusted_bars", "symbol = 'AAA'").close[-length:].round(6).to_numpy(copy=True)
    return {"natural": NaturalVG, "horizontal": HorizontalVG}[kind]().build(close).adjacency_matrix()


@pytest.mark.parametrize("kind", ["natural", "horizontal"])
@pytest.mark.parametrize("length", [65, 120])
def test_stored_and_made_graphs_of_any_length_equal_ts2vg(kinds, kind, length):
    inputs = {"stored": fs.Graph([f"{kind}.close"], length), "made": fs.Graph(["close"], length, kind=kind)}
    found = kinds.dataset(inputs).to_numpy()
    assert len(found["made"]) == 2 * (131 - length)
    np.testing.assert_array_equal(found["stored"], found["made"])
    np.testing.assert_array_equal(found["made"][-2, 0], peer_graph(kinds, kind, length))


@pytest.mark.parametrize(
    ("name", "window"), [("natural", 64), ("horizontal", 20), ("long_natural", 129), ("long_horizontal", 129)]
)
def test_measures_equal_networkx(kinds, name, window):
    kind, stored = name.removeprefix("long_"), table(kinds, f'"{name}"', "symbol = 'AAA'").iloc[:, 4:]
    graph, last = networkx.from_numpy_array(peer_graph(kinds, kind, window)), window - 1
    expected = graph.degree[last], networkx.clustering(graph, last), 2 * len(graph.edges) / window
    np.testing.assert_allclose(stored.iloc[-1], [*expected, networkx.average_clustering(graph)], rtol=1e-6)
    assert stored.isna().sum().tolist() == [last] * 4


def test_an_edge_list_numbers_the_nodes_of_a_batch():
    graphs = np.zeros((2, 3, 3), np.float32)
    graphs[0, 0, 1] = graphs[0, 1, 0] = graphs[1, 0, 2] = graphs[1, 2, 0] = 1
    edge_index, graph_of = fs.edge_list(graphs)
    assert (edge_index.tolist(), graph_of.tolist()) == ([[0, 1, 3, 5], [1, 0, 5, 3]], [0, 0, 0, 1, 1, 1])
