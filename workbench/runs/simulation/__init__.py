"""Predicting a run: laying it out for the engine, which runs it on a virtual clock."""
