"""Putting frames on their way to a peer."""

from __future__ import annotations

from workbench.engine.language.containers import Vector
from workbench.engine.language.primitives import WORD, clear_bytes
from workbench.engine.language.records import create
from workbench.engine.network.frames import NOTEBOOK, Header, Signal, Taint, Topic
from workbench.engine.network.records import Event, Network, Peer
from workbench.engine.sync import wake_network

_FRAME, _SIGNAL = Header.BYTES, Signal.BYTES


def peer_at(network: Network, index: int) -> Peer:
    while network.peers.size <= index:
        network.peers.append(Peer(0))
    peer = network.peers[index]
    if not peer:
        peer = network.peers[index] = create(Peer, 0)
        peer.index = index
        # The notebook stays first, since the frames of the others may wait for its orders.
        if network.first:
            peer.next, network.first.next = network.first.next, peer
        else:
            network.first = peer
    return peer


def add_frame(words: Vector[int], topic: Topic, number: int, fields: int, extra: int) -> int:
    """Return the address of a frame with so many bytes of fields, all 0, and of what follows."""
    first = words.size
    words.resize(first + (fields + extra + WORD - 1) // WORD)
    frame = Header(words.data + first * WORD)
    clear_bytes(frame.address, fields)
    frame.words, frame.topic, frame.number = words.size - first, topic, number
    return frame.address


def put(network: Network, peer: int, topic: Topic, number: int, fields: int, extra: int) -> int:
    """As `add_frame`. It must be filled in before the next is put."""
    wake_network(network.engine)
    network.is_urgent |= peer == NOTEBOOK
    return add_frame(peer_at(network, peer).pending, topic, number, fields, extra)


def tell(network: Network, peer: int, topic: Topic, number: int) -> None:
    put(network, peer, topic, number, _FRAME, 0)


def put_signal(network: Network, peer: int, number: int, taint: Taint) -> None:
    Signal(put(network, peer, Topic.SIGNAL, number, _SIGNAL, 0)).taint = taint


def step_out(network: Network, event: Event, first: int, second: int, third: int) -> None:
    for word in (int(event), first, second, third):
        network.events.append(word)
