"""From a formula to a frozen design, and from a batch of rows to a block of that design."""
