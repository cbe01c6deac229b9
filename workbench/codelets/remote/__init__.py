"""Variants on remote workers."""
