"""Ten ordinary programs, each written once with `wb.parallel`, beside CuPy and numba.

A module has one program in four forms: ours, array code for NumPy or CuPy, CUDA kernels for CuPy
to launch, and numba's parallel loops.
"""
