"""The threads that carry out what the engine decides, where that takes Python."""
