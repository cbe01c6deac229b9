"""Descriptions of machines, on which runs are predicted."""
