"""Results written to files and to standard output."""
