"""The experiments, one a file, each with its figure."""
