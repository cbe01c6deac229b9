"""What happened, as columns of numbers."""
