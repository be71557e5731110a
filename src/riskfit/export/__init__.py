"""Write a model as SQL. Importing any module here loads SQLGlot."""
