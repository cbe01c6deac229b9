"""`Codelet.check`, `Codelet.benchmark` and `Codelet.tune`."""
