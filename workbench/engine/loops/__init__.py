"""The loops in which threads live. They take tasks and operations, and run them with no lock."""
