"""Commentary on each bar, by rules or by an LLM."""
