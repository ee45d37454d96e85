"""The first half of a build: from a source to the bars and members of a version."""
