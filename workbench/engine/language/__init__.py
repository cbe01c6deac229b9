"""The part of Python that the engine is written in, which runs both as it is and compiled.

A function has annotations, and takes and returns integers, booleans, floats and records. It cannot
raise, make Python's objects or take the GIL. With `WORKBENCH_ENGINE=python` nothing is compiled:
pdb and coverage then see every line, and memory is checked.
"""
