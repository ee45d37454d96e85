"""A vector for each distinct text, image or window of numbers."""
