"""From Python's syntax to the typed tree. Each class builds on the one before it, from `Arithmetic`
through `Variables`, `Arrays`, `Rows`, `Expressions` and `Statements` to `Loops`.
"""
