"""Magics, the command line, cards, views and pages. Nothing below imports them."""
