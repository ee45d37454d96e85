"""`python -m featurestore.precompile` compiles the kernels that most people need, by using each on the sample bars.

The first build after an install runs it in the background. Run it yourself when you make a container image.
"""

import os
import sys
import tempfile
from pathlib import Path

import featurestore as fs
from featurestore.numeric.kernels import warm_up


def precompile(folder: Path) -> None:
    """Use the kernels in the order in which a newcomer meets them. The store is made in `folder`."""
    warm_up()
    snapshot = fs.build(
        universe="all",
        source="sample",
        calendar="XNYS",
        start="2012-09-01",
        pipelines="charts,visibility",
        store=folder / "store",
        cache=folder / "cache",
    )
    fs.factors(["cs_rank(mean(close, 5) / close)"], snapshot)
    inputs = {"window": fs.Window(["close"], 5), "chart": fs.Chart(), "graph": fs.Graph(["close"], 5)}
    snapshot.dataset(inputs=inputs, label=fs.Return(1)).to_numpy()


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(19)
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        precompile(Path(scratch))
