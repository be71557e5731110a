"""The passes before a fit, which learn column types, levels and transforms from the data."""
