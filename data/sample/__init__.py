"""The public-domain bars behind `--universe demo`."""
