"""What both renderers share: the size, the panels and the palette."""

from featurestore.plugin import Format

SIZE = 112
CANDLES = 30
PITCH = 3  # 112 / 30 is no whole number, and uneven gaps would be a pattern for a network to learn.
LEFT = (SIZE - CANDLES * PITCH) // 2
# The first and last pixel row of each panel: 60%, 20% and 20% of the height.
PRICE_PANEL, VOLUME_PANEL, RSI_PANEL = (0, 66), (68, 88), (90, 111)
SERIES = ("open", "high", "low", "close", "volume", "sma_20", "bb_upper_20", "bb_lower_20", "rsi_14")

BACKGROUND, RISE, FALL, AVERAGE, BAND, VOLUME, RSI = range(7)
PALETTE = (
    (0, 0, 0),
    (0, 200, 80),
    (240, 50, 50),
    (255, 220, 0),
    (70, 130, 255),
    (160, 160, 160),
    (230, 110, 255),
)
FORMAT = Format(SIZE, SIZE, PALETTE)
