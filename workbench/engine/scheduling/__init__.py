"""Which node runs a task, and when."""
