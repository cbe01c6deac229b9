"""Predicting a run: the real core and policies on a virtual clock."""
