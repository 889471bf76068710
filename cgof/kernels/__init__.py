"""Numba kernels for the compact field."""
