"""A candlestick chart for each bar."""
