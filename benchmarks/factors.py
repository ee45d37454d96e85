"""Screens of factors: speed and values beside alphalens-reloaded, and the memory of a thousand."""

import numpy as np

import featurestore as fs

from .formulas import unseen
from .harness import best

REVERSAL = "ref(close, 5) / mean(close, 2) + volume / mean(volume, 21) / 1000"  # It has next to no ties.


def screen_of(count):
    """Formulas of no shipped set, at many windows. One in ten is also ranked across the members."""
    texts = [text for window in range(5, 5 + count // 10) for text in unseen(window)]
    return [f"cs_rank({text}) * cs_rank(volume)" if number % 11 == 0 else text for number, text in enumerate(texts)][
        :count
    ]


def built(bench):
    recipe = {flag.removeprefix("--"): value for flag, value in zip(bench.flags[::2], bench.flags[1::2], strict=True)}
    return fs.build(name="factors", pipelines=[], formulas={"score": REVERSAL}, **recipe)


def factors(bench):
    """Our time includes reading the bars and computing the factors; alphalens is given its factor and prices."""
    snapshot = built(bench)
    snapshot.sql("SELECT symbol, date, close FROM adjusted_bars").to_parquet(bench.folder / "prices.parquet")
    # alphalens knows no members or halts, and drops the last 21 dates at every horizon.
    scores = snapshot.sql(
        "SELECT DISTINCT symbol, date, score FROM formulas JOIN bars USING (symbol, time, date) "
        "JOIN members USING (symbol) "
        'WHERE date >= start AND (date < "end" OR "end" IS NULL) AND volume > 0 AND score IS NOT NULL '
        "AND date < (SELECT min(date) FROM (SELECT DISTINCT date FROM bars ORDER BY 1 DESC LIMIT 21))"
    )
    scores.to_parquet(bench.folder / "factor.parquet")
    ours = fs.factors(scores, snapshot)
    theirs = bench.peer("alphalens", "alphalens_factor.py", "prices.parquet", "factor.parquet")
    seconds = best(lambda: fs.factors(screen_of(200), "factors"), 1)
    if theirs:
        job = f"Factor values at three horizons; a screen of 200 takes {seconds:.1f} s"
        bench.compare(job, 200 * len(scores) / seconds, "alphalens-reloaded", len(scores) / theirs["seconds"], 50)
        found = {"rank_ic": ours.series["rank_ic"], "autocorrelation": ours.summary["autocorrelation"]}
        found |= {name: ours.quantiles[name].unstack() for name in ("excess_return", "turnover")}
        gaps = (f"{name} {np.abs(values.to_numpy() - theirs[name]).max():.0e}" for name, values in found.items())
        bench.add("The largest differences from alphalens", ", ".join(gaps), "", "", "")


def factor_memory(bench):
    built(bench)
    (bench.folder / "thousand.txt").write_text("\n".join(screen_of(1000)))
    seconds, memory = bench.command(
        "factors", bench.folder / "thousand.txt", "--at", "factors", "--out", bench.folder / "f.html"
    )
    bench.limit(f"Memory of a screen of 1,000 with its page, which takes {seconds:.0f} s", memory, 2, "GB")
