"""From held-out predictions to the risk, its interval and prediction intervals."""
