"""Minimise one family of losses through passes."""
