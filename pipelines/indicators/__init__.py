"""Technical indicators: the common ones by name, and any function of TA-Lib."""
