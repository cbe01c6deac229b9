"""`Codelet.check` and `Codelet.benchmark`."""
