"""How the operations of remote nodes are carried out, with no Python and no round trip.

The notebook and its workers are *peers*, each with a thread in `loop.py`. The notebook turns each
operation into an *order*, and tells the peer on which an operation ends who follows it. From there
on, data and signals go straight from peer to peer, and the notebook gets reports in batches.

Only the notebook's engine judges failures. An operation that has failed, is spoiled or has
returned a value is *held*: it signals nobody, and the notebook does that once it has heard.
"""
