"""Copies: which are valid, the operations that keep them so, and room for them."""
