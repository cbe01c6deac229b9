"""What peers send each other. A frame is whole words, and often more words follow its fields."""

from __future__ import annotations

from enum import IntEnum

from workbench.engine.language.records import Inline, Record

NOTEBOOK = 0
"""Its index among the peers."""

PART_BYTES = 2**18
"""Data goes in parts, which stay in the cache and let other frames pass."""


class Topic(IntEnum):
    """What a frame is for. Its `number` is that of an order, unless this says otherwise."""

    LAUNCH = 0
    TRANSFER = 1
    FOLLOW = 2
    SIGNAL = 3
    DATA = 4
    REPORT = 5
    DROP = 6  # The notebook has heard of one that is held.
    FREE = 7  # The number of a buffer. It is an `Order`, which nothing follows.
    TIME = 8  # The sender's clock.
    HALT = 9  # Drop every order that has not begun, and answer with `HALTED`.
    HALTED = 10
    FORGET = 11  # The index of a peer that is lost.


class Taint(IntEnum):
    NONE = 0
    SPOILED = 1  # It is carried out, and held.
    SKIPPED = 2  # It is only held.


class Progress(IntEnum):
    NONE = 0
    CUT_OFF = 1  # A part of its data had come when it was halted.
    BEGUN = 2
    ENDED = 3
    HELD = 4


class Header(Record):
    words: int
    topic: Topic
    number: int


class Order(Header):
    """Numbers rise in the order in which they are sent."""

    # The address of its `Operation`. With 0 it is Python's own, which no halt concerns.
    operation: int
    # The signals that it waits for.
    blockers: int
    taint: Taint
    rank: int
    # Which of the worker's nodes.
    node: int


class Launch(Order):
    """With a `key`, there follow the scalars and each `Operand`, and else so many pickled bytes."""

    key: int
    scalars: int
    accesses: int
    pickled: int


class Place(Inline):
    """Where some data begins. A buffer gets its memory at its first use, and 0 is all memory."""

    peer: int
    node: int
    buffer: int
    buffer_bytes: int
    begin: int


class Operand(Record):
    """There follow its lengths, and its strides."""

    buffer: int
    buffer_bytes: int
    begin: int
    itemsize: int
    ndim: int


class Transfer(Order):
    """Both of its ends get it, and it ends at the target. There follows each `Axis`."""

    source: Place
    target: Place
    itemsize: int
    ndim: int


class Follow(Header):
    peer: int
    follower: int


class Signal(Header):
    taint: Taint


class Data(Signal):
    """The next bytes of a transfer follow."""

    start: int
    nbytes: int


class Report(Header):
    operation: int
    progress: Progress
    # A transfer starts by the clock of its source.
    origin: int
    start: int
    end: int
    worker: int
