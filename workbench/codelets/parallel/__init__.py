"""Codelets whose loops are over `wb.parallel`, and their translation for CPUs, CUDA and OpenCL."""
