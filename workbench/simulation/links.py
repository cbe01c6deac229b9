"""Bytes on their way. The transfers on a bus share its bandwidth fairly."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from workbench.runs.descriptions import LinkInfo
from workbench.simulation.clock import Clock
from workbench.simulation.platform import Platform

_RATE = operator.attrgetter("rate")


@dataclass(eq=False, slots=True)
class _Flow:
    link: LinkInfo
    left: float
    arrive: Callable[[None], None]
    rate: float = 0.0
    end: float = 0.0


class Links:
    def __init__(self, platform: Platform, clock: Clock) -> None:
        self._links, self._clock = platform.links, clock
        self._bandwidths = [bus.bandwidth for bus in platform.calibration.buses]
        self._flows: list[_Flow] = []
        self._shared_at, self._version = 0.0, 0

    def send(
        self, source: int, target: int, nbytes: int, delay: float, arrive: Callable[[None], None]
    ) -> None:
        """A link's own queue sends one transfer at a time, so only buses are shared here."""
        link, clock = self._links[source, target], self._clock
        start = clock.now + delay + link.latency
        if link.buses:
            clock.at(start, self._begin, _Flow(link, nbytes, arrive))
        else:
            clock.at(start + nbytes / link.bandwidth, arrive)

    def _begin(self, flow: _Flow) -> None:
        self._flows.append(flow)
        self._share()

    def _end(self, version: int) -> None:
        if version == self._version:
            ended = [flow for flow in self._flows if flow.end <= self._clock.now]
            self._flows = [flow for flow in self._flows if flow not in ended]
            self._share()
            for flow in ended:
                flow.arrive(None)

    def _share(self) -> None:
        """Give out the bandwidth again: the most constrained flows first, and then what is left."""
        now = self._clock.now
        for flow in self._flows:
            flow.left = max(flow.left - flow.rate * (now - self._shared_at), 0.0)
        self._shared_at, self._version = now, self._version + 1
        room, users = self._bandwidths[:], [0] * len(self._bandwidths)
        for flow in self._flows:
            for bus in flow.link.buses:
                users[bus] += 1
        open_flows = self._flows[:]
        while open_flows:
            for flow in open_flows:
                flow.rate = flow.link.bandwidth
                for bus in flow.link.buses:
                    if room[bus] < flow.rate * users[bus]:
                        flow.rate = room[bus] / users[bus]
            slowest = min(open_flows, key=_RATE)
            slowest.end = now + slowest.left / slowest.rate
            open_flows.remove(slowest)
            for bus in slowest.link.buses:
                room[bus] -= slowest.rate
                users[bus] -= 1
        if self._flows:
            self._clock.at(min(flow.end for flow in self._flows), self._end, self._version)
