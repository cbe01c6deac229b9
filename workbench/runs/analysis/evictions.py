"""How much data moved only because a node was full."""

import numpy as np

from workbench.runs.analysis.schedule import previous_alike
from workbench.traces.trace import Trace


class EvictionTraffic:
    """Bytes and counts by node, and their `share` of all the bytes that moved."""

    def __init__(self, trace: Trace) -> None:
        count, moves = len(trace.nodes), np.concatenate([trace.transfers, trace.packings])
        copies = trace.allocations[trace.allocations["region"] >= 0]
        previous = previous_alike(copies["region"] * count + copies["node"])
        evicted = copies[copies["evicted"]]
        again = copies[(copies["bytes"] > 0) & (previous >= 0) & copies["evicted"][previous]]
        # A copy that is only written needs no fetch, and one that is only read no write-back.
        arrived, left = (np.bincount(moves[k], moves["bytes"], count) for k in ("target", "source"))
        self.fetched_again = np.minimum(np.bincount(again["node"], again["bytes"], count), arrived)
        self.written_back = np.minimum(np.bincount(evicted["node"], -evicted["bytes"], count), left)
        self.evictions = np.bincount(evicted["node"], minlength=count)
        self.share = float((self.fetched_again + self.written_back).sum() / max(arrived.sum(), 1))
