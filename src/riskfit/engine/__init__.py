"""Map and merge over blocks of rows, on threads or Dask; the only caller of the C++ kernels."""
