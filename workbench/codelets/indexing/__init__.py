"""How a GPU kernel indexes its arrays by its thread's id, and the launch that follows from that.

A kernel in C or Python is lowered to `Step`s. Running those once on symbols gives its `Trace`: each
access, with its index and the conditions that lead to it. A call then puts numbers in their place.
"""
