"""Gramian angular fields, Markov transition fields and recurrence plots of any series."""
