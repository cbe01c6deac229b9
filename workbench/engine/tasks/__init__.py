"""Tasks: their dependencies, their states and their failures."""
