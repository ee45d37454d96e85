"""Features written as formulas: parsed, never evaluated, and run by one small vector machine."""
