"""What cells mean: numbers, dates, labels, keys and missing values."""
