"""What Python calls. Each call is atomic."""
