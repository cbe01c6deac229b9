"""Variants that numba compiles."""
