"""The long form of the simulated vendor's test: `python -m benchmarks.deliveries [DELIVERIES] [FIRST_SEED]`."""

import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.vendor import Vendor


def main(deliveries: int = 10_000, first_seed: int = 100) -> None:
    """Run one vendor after another until that many deliveries are made, and print how they ended."""
    outcomes: Counter[str] = Counter()
    failed = []
    for seed in itertools.count(first_seed):
        with tempfile.TemporaryDirectory() as folder:
            vendor = Vendor(seed, folder)
            try:
                vendor.run(deliveries - outcomes.total())
            except AssertionError as error:
                failed.append(seed)
                print(f"Seed {seed} ({vendor.style}) failed at delivery {vendor.outcomes.total()}: {error}", flush=True)
        outcomes += vendor.outcomes
        if outcomes.total() >= deliveries:
            break
    print(
        f"{outcomes.total():,} deliveries by {seed - first_seed + 1} vendors: {dict(outcomes)}; {len(failed)} failed."
    )
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
