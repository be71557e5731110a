"""Covariance, risk, intervals and tests, from the summaries of passes."""
