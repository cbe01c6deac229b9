"""Loops that drive the engine on a virtual clock: a program, its workers, and their links."""
