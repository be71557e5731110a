"""Populations whose risk is exact: named ones, a user's own, and tables."""
