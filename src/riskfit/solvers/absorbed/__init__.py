"""Least squares beside categories that are eliminated, and never written out as columns."""
