"""The formula language: parsing, checking, and expansion into terms. Nothing here reads data."""
