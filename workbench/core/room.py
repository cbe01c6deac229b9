"""The memory of one node, and what is known of each copy in it."""

from collections import OrderedDict
from dataclasses import dataclass, field

from workbench.core.model import Copy


@dataclass
class Room:
    limit: int | None
    used: int = 0
    peak: int = 0
    # The least recently used first.
    copies: OrderedDict[Copy, None] = field(default_factory=OrderedDict)
    # Fetched at the user's wish and not used since; and declared to be of no more use.
    prefetched: set[Copy] = field(default_factory=set)
    retired: set[Copy] = field(default_factory=set)
    # Evicted as soon as they are written back, unless they are used first.
    leaving: set[Copy] = field(default_factory=set)
    # The number of write-backs under way for each copy, and the error of those that failed.
    saving: dict[Copy, int] = field(default_factory=dict)
    stuck: dict[Copy, BaseException] = field(default_factory=dict)
    # What the device really had to give when it last refused, and until when that is believed.
    ceiling: int = 0
    short_until: float = float("-inf")
    # Express tasks may be using these, and whether the core is waiting to have them back.
    leased: set[Copy] = field(default_factory=set)
    recalling: bool = False
    crowded_until: float = float("-inf")

    def touch(self, copy: Copy) -> None:
        if copy in self.copies:
            self.copies.move_to_end(copy)
            if self.prefetched or self.retired or self.leaving or self.stuck:
                self.unmark(copy)

    def unmark(self, copy: Copy) -> None:
        self.prefetched.discard(copy)
        self.retired.discard(copy)
        self.leaving.discard(copy)
        self.stuck.pop(copy, None)

    @property
    def is_busy(self) -> bool:
        """Say whether waiting may free anything."""
        return self.recalling or any(copy.pins for copy in reversed(self.copies))
