"""Fills, copies and halos. They are calls of built-in codelets, and so tasks like any other."""
