"""Cross-products, their factors and linear predictors, on the C++ kernels."""
