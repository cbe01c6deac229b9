"""Which buffers hold one piece of an array, and what each event makes of that."""

from typing import NamedTuple, TypeAlias

from workbench.runs.analysis.copy_events import HOME, Event
from workbench.traces.trace import ARRIVING, MODIFIED, SHARED

Buffers: TypeAlias = tuple[tuple[int, int], ...]
"""Each as its node and the part that it holds. One may occur twice, in two layouts."""


class Holders(NamedTuple):
    """A transfer names its node and its part but not its buffer, so that is learned from use."""

    home: int
    # The part that is its whole array.
    whole: int
    valid: Buffers = ()
    # Transfers under way, and those that have landed in a buffer that has not been used since.
    arriving: Buffers = ()
    landed: Buffers = ()
    allocated: Buffers = ()
    # Those that a prefetch is about to fill.
    wanted: Buffers = ()

    def states(self) -> dict[int, int]:
        """Return the state on each node where the piece is not absent."""
        nodes = {node for node, _ in self.valid + self.landed}
        states = dict.fromkeys((node for node, _ in self.arriving), ARRIVING)
        return states | dict.fromkeys(nodes, MODIFIED if len(nodes) == 1 else SHARED)

    def after(self, event: int, node: int, part: int) -> "Holders":
        home, whole, valid, arriving, landed, allocated, wanted = self
        buffer = self._buffer_of(node, part) if event in (Event.READ, Event.WRITE) else (node, part)
        match event:
            case Event.BEGIN | Event.WRITE:
                valid, arriving, landed, wanted = (buffer,), (), (), ()
            case Event.READ if buffer not in valid:
                here = [other for other in landed if other[0] == node]
                filled = buffer if buffer in here or not here else here[-1]
                valid, landed = (*valid, buffer), _without(landed, filled)
            case Event.DEPART:
                arriving = (*arriving, buffer)
            case Event.LAND | Event.COPY if event == Event.COPY or buffer in arriving:
                return self._with_landing(buffer)
            case Event.WANT if buffer not in wanted and self._buffer_of(*buffer) not in valid:
                wanted = (*wanted, buffer)
            case Event.FORGET:
                valid = ()
            case Event.HOLD:
                valid, allocated = (*valid, buffer), allocated + (buffer,) * (part != HOME)
            case Event.ALLOCATE | Event.EXIST if event == Event.ALLOCATE or buffer not in allocated:
                allocated = (*allocated, buffer)
            case Event.FREE | Event.EVICT:
                return self._without_buffer(buffer, evicted=event == Event.EVICT)
            case Event.CLEAR:
                return Holders(home, whole, *(_elsewhere(buffers, node) for buffers in self[2:]))
        return Holders(home, whole, valid, arriving, landed, allocated, wanted)

    def _buffer_of(self, node: int, part: int) -> tuple[int, int]:
        """A part with no buffer of its own is a view of the whole array's, or of its home."""
        if part == HOME or (node, part) in self.allocated:
            return node, part
        if node == self.home:
            return node, HOME
        return node, self.whole if (node, self.whole) in self.allocated else part

    def _with_landing(self, moved: tuple[int, int]) -> "Holders":
        node, landed = moved[0], self._replace(arriving=_without(self.arriving, moved))
        for wish in self.wanted:
            buffer = self._buffer_of(*wish)
            exists = buffer in self.allocated or buffer[1] == HOME
            if buffer[0] == node and exists and buffer not in self.valid:
                wanted = _without(self.wanted, wish)
                return landed._replace(valid=(*self.valid, buffer), wanted=wanted)
        return landed._replace(landed=(*self.landed, moved))

    def _without_buffer(self, buffer: tuple[int, int], *, evicted: bool) -> "Holders":
        home, _, valid, _, landed, allocated, _ = self
        node, allocated = buffer[0], _without(allocated, buffer)
        if buffer not in allocated:
            # What landed is lost if it had no other buffer to land in.
            others = (other for other in allocated if other[0] == node and other not in valid)
            if node != home and not any(others):
                landed = _elsewhere(landed, node)
            elif node != home and buffer not in valid:
                landed = _without(landed, buffer)
            # A device writes back to the host's buffer for the same part, if the home is a disk.
            shelter, saved = (0, buffer[1]), _elsewhere(landed, 0) != landed
            if saved and home and buffer in valid and shelter in allocated and shelter not in valid:
                valid, landed = (*valid, shelter), _elsewhere(landed, 0)
            # A kernel that takes strides passes over a tile's own buffer, which no trace tells.
            around = self._replace(allocated=allocated)._buffer_of(*buffer)
            is_kept = not evicted or (valid == (buffer,) and not landed)
            if is_kept and buffer in valid and around not in valid:
                valid = (*valid, around)
            valid = _without(valid, buffer)
        # Eviction loses nothing. If no transfer saved the piece, a failed task had spoiled it.
        if evicted and (self.valid or self.landed) and not (valid or landed):
            valid = ((home, HOME),)
        return self._replace(valid=valid, landed=landed, allocated=allocated)


def _without(buffers: Buffers, buffer: tuple[int, int]) -> Buffers:
    if buffer not in buffers:
        return buffers
    index = buffers.index(buffer)
    return buffers[:index] + buffers[index + 1 :]


def _elsewhere(buffers: Buffers, node: int) -> Buffers:
    return tuple(buffer for buffer in buffers if buffer[0] != node)
