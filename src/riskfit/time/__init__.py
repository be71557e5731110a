"""Rows in time: the periods of a time column, and the values of earlier periods."""
