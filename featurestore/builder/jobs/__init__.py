"""The second half of a build: computing its tables, on threads or a cluster."""
