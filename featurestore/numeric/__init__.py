"""Arrays of rows, kernels and group statistics, which every layer uses."""
