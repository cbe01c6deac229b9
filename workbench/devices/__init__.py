"""Drivers move bytes and run kernels. Every decision is made above them."""
