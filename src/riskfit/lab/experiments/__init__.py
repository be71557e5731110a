"""The experiments on lines, on rates of convergence and on polynomials."""
