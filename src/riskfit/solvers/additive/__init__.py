"""Fits with curves, surfaces and pooled categories, whose strengths are tuned by REML."""
