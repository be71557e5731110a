"""A model's figures: one pass over its rows, and the charts that are drawn from it."""
