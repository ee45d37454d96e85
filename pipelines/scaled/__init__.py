"""Windows scaled as a chart scales them: as numbers, as ranks, and as black-and-white images."""
