"""`check data`: find what looks wrong in stored bars.

bars.py looks at gaps and at single bars. jumps.py looks for changes of unit in prices and volumes, and dividends.py
compares each dividend with the fall of the price. Both of those work on the daily series of series.py.
"""

from featurestore.market.checks.findings import findings, set_aside

__all__ = ["findings", "set_aside"]
