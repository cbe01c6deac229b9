"""What a run shows of its network. The links between two makes of node are taken to be alike."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.engine.constants import HOST
from workbench.models.descriptions import LinkInfo
from workbench.models.links import TELLING_BYTES
from workbench.traces.trace import Table, Trace

_SMALL_BYTES = 32 * 1024

_Links = dict[tuple[int, int], LinkInfo]
_Seconds = NDArray[np.float64]


def crosses_network(trace: Trace, moved: Table) -> NDArray[np.bool_]:
    site = _sites(trace)
    return np.asarray(site[moved["source"]] != site[moved["target"]])


def network_links(trace: Trace, known: Mapping[tuple[int, int], LinkInfo]) -> _Links:
    """Return those of `known` that cross the network, as fast as each would have been alone."""
    site, nodes = _sites(trace), trace.nodes
    if not site.any():
        return {}
    moved = trace.transfers[trace.transfers["end"] > trace.transfers["start"]]
    moved = moved[crosses_network(trace, moved)]
    alone = np.minimum(*(_fair_seconds(moved, site[moved[end]]) for end in ("source", "target")))
    make = np.unique([node.make for node in nodes], return_inverse=True)[1]
    message, fitted = _message_seconds(moved), dict[tuple[int, int], LinkInfo]()
    links = {}
    for (source, target), link in known.items():
        if site[source] != site[target]:
            if (makes := (make[source], make[target])) not in fitted:
                own = (make[moved["source"]] == makes[0]) & (make[moved["target"]] == makes[1])
                if not own.any():  # The network is the same, whatever hardware is behind it.
                    own = (moved["source"] == HOST) == (source == HOST)
                    own &= (moved["target"] == HOST) == (target == HOST)
                fitted[makes] = _fitted(link, moved[own], alone[own], message)
            links[source, target] = replace(fitted[makes], source=source, target=target)
    return links


def _sites(trace: Trace) -> NDArray[np.intp]:
    return np.unique([node.site for node in trace.nodes], return_inverse=True)[1]


def _fitted(link: LinkInfo, moved: Table, alone: _Seconds, latency: float | None) -> LinkInfo:
    seconds, large = moved["end"] - moved["start"], moved["bytes"] >= TELLING_BYTES
    latency = latency or link.latency
    if not large.any():
        return replace(link, latency=latency)
    latency = min(latency, float(np.median(seconds[large])) / 2)
    sending = alone[large] * np.maximum(1 - latency / seconds[large], 0.5)
    return replace(
        link, latency=latency, bandwidth=float(moved["bytes"][large].sum() / sending.sum())
    )


def _fair_seconds(moved: Table, cards: NDArray[np.intp]) -> _Seconds:
    """Return each transfer's part of its card's time, if those under way shared that equally."""
    seconds = np.zeros(len(moved))
    for card in np.unique(cards):
        start, end = moved["start"][cards == card], moved["end"][cards == card]
        times = np.concatenate([start, end])
        order = np.argsort(times, kind="stable")
        under_way = np.where(order < len(start), 1, -1).cumsum()[:-1]
        served = np.append(0.0, (np.diff(times[order]) / under_way.clip(min=1)).cumsum())
        before, after = (np.interp(at, times[order], served) for at in (start, end))
        seconds[cards == card] = after - before
    return seconds


def _message_seconds(moved: Table) -> float | None:
    """A worker's clock is set by its messages, so one to it seems to take both ways' time."""
    small = moved[(moved["bytes"] < _SMALL_BYTES) & (moved["target"] != HOST)]
    seconds, from_peer = small["end"] - small["start"], small["source"] != HOST
    if from_peer.any():
        return float(np.median(seconds[from_peer]))
    return float(np.median(seconds)) / 2 if len(small) else None
