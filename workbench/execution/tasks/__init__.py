"""Submitting tasks, waiting for them, and reporting their failures."""
