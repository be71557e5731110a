"""The design matrix: the columns that each term makes, and their values for a batch of rows."""
