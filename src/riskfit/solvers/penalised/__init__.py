"""Minimise a convex loss plus ridge, lasso or elastic-net penalties on standardised columns."""
