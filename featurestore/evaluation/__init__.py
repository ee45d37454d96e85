"""Whether scores are any good: metrics, backtests, significance and reports."""
