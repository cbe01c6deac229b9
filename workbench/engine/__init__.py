"""The engine: every decision about every task, and the loops that carry them out, with no GIL.

It is written in the part of Python that `language` describes. `records` lays out its memory,
`settling` says in which order things follow from a change, and Python calls it through `binding`.
"""
