"""Linear regression as loss minimisation, with the risk on new data."""
