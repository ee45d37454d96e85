"""A user's own files, joined to the bars as of when each row was known."""
