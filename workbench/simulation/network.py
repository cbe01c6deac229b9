"""Messages and bytes between the notebook and remote nodes, each of which has a network card."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.core.model import HOST
from workbench.runs.descriptions import LinkInfo
from workbench.simulation.clock import Clock
from workbench.simulation.links import Links
from workbench.simulation.platform import Platform

# Copies of up to this size travel with the commands. Larger ones take turns on their link.
SMALL_BYTES = 32 * 1024
_COPIES_AT_ONCE = 2


@dataclass(eq=False, slots=True)
class _Card:
    """One direction of a network card. It is as fast as its fastest link."""

    bandwidth: float = 0.0
    flows: dict["_Flow", None] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class _Flow:
    link: LinkInfo
    cards: tuple[_Card, _Card]
    nbytes: int
    arrive: Callable[[float], None]
    start: float = 0.0
    # The bytes that were left at `since`, and the rate and the end that hold from then on.
    left: float = 0.0
    since: float = 0.0
    rate: float = 0.0
    end: float = 0.0


class Network:
    """A link that has buses of its own goes by those, and any other by the cards at its ends."""

    def __init__(self, platform: Platform, clock: Clock, buses: Links) -> None:
        self._links, self._clock, self._buses = platform.links, clock, buses
        sites = [info.site for info in platform.infos]
        leaving, entering = defaultdict[str, _Card](_Card), defaultdict[str, _Card](_Card)
        self._cards: dict[tuple[int, int], tuple[_Card, _Card]] = {}
        for (source, target), link in platform.links.items():
            if sites[source] != sites[target]:
                self._cards[source, target] = leaving[sites[source]], entering[sites[target]]
                for card in self._cards[source, target]:
                    card.bandwidth = max(card.bandwidth, link.bandwidth)
        # For each link, the large copies that are under way, and then those that wait.
        self._turns = defaultdict[tuple[int, int], deque[_Flow]](deque)

    def carries(self, source: int, target: int) -> bool:
        return (source, target) in self._cards

    def command_seconds(self, node: int) -> float:
        return self._links[HOST, node].latency

    def report_seconds(self, node: int) -> float:
        return self._links[node, HOST].latency

    def send(self, source: int, target: int, nbytes: int, arrive: Callable[[float], None]) -> None:
        """`arrive` is told when the copy's turn came."""
        flow = _Flow(self._links[source, target], self._cards[source, target], nbytes, arrive)
        if nbytes > SMALL_BYTES:
            turns = self._turns[source, target]
            turns.append(flow)
            if len(turns) > _COPIES_AT_ONCE:
                return
        self._set_off(flow)

    def _set_off(self, flow: _Flow) -> None:
        link, flow.start = flow.link, self._clock.now
        if link.buses:
            self._buses.send(link.source, link.target, flow.nbytes, 0, lambda _: self._land(flow))
        else:
            self._clock.at(flow.start + link.latency, self._begin, flow)

    def _begin(self, flow: _Flow) -> None:
        flow.left = flow.nbytes
        for card in flow.cards:
            card.flows[flow] = None
        self._share(flow.cards)

    def _share(self, cards: tuple[_Card, _Card]) -> None:
        """A flow gets an equal part of the busier of its cards."""
        now = self._clock.now
        for flow in cards[0].flows | cards[1].flows:
            out, into = flow.cards
            shares = out.bandwidth / len(out.flows), into.bandwidth / len(into.flows)
            if (rate := min(flow.link.bandwidth, *shares)) != flow.rate:
                flow.left = max(flow.left - flow.rate * (now - flow.since), 0.0)
                flow.since, flow.rate, before = now, rate, flow.end
                flow.end = now + flow.left / rate
                # One that is slowed down finds that out at its old end.
                if not before or flow.end < before:
                    self._clock.at(flow.end, self._check, flow)

    def _check(self, flow: _Flow) -> None:
        if flow not in flow.cards[0].flows:
            return
        if flow.end > self._clock.now:
            self._clock.at(flow.end, self._check, flow)
            return
        for card in flow.cards:
            del card.flows[flow]
        self._share(flow.cards)
        self._land(flow)

    def _land(self, flow: _Flow) -> None:
        if flow.nbytes > SMALL_BYTES:
            turns = self._turns[flow.link.source, flow.link.target]
            turns.remove(flow)
            if len(turns) >= _COPIES_AT_ONCE:
                self._set_off(turns[_COPIES_AT_ONCE - 1])
        flow.arrive(flow.start)
