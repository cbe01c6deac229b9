"""Catching kernels that break their modes: on their first task, and with `debug=True` on all."""
