"""The files that keep a run, and those that other tools read."""
