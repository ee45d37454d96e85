"""Factor research: which features predict returns, among hundreds at a time."""
