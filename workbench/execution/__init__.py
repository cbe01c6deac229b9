"""A runtime: the engine with its drivers, its threads and its log."""
