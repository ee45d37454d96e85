"""Technical indicators, on TA-Lib."""
