"""From a vendor or a file to trusted bars: sources, calendars, universes, adjustment and data checks."""
