"""The fitted model: what it holds, what it does with new rows, and its file."""
