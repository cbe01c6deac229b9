"""What every layer needs. None of it knows of tasks or devices."""
