"""Wire tables, designs, solvers and inference into the public calls."""
