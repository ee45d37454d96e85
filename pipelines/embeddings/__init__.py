"""A vector for each distinct text."""
