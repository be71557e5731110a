"""A model's figures: one pass over its rows, and the panels that are drawn from it."""
