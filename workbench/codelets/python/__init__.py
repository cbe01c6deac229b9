"""Variants that are Python functions, and the globals that they use."""
