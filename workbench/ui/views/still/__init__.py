"""Pictures that need no script."""
