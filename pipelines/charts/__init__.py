"""A chart of the bars up to each bar: described once, and then stored or drawn on demand."""
