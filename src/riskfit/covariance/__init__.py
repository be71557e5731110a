"""The coefficients' covariance, as bread, meat and bread, and the tests that rest on it."""
