"""Where bars come from: files, and services behind the `Source` interface."""
