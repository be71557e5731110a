"""What counts as new data: each hold-out gives every row a prediction made without it."""
