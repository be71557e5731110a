"""Flexible fits: write a formula of curves and pooled levels, and add the pairs that help."""
