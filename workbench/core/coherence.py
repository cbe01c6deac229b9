"""Which copies of an array are valid, piece by piece, and the transfers that keep them so.

The state is that after every operation planned so far. An operation waits for those planned before
it on the same pieces, which makes the plan come true.

A copy in another form is opaque, so it is valid as a whole or not at all. It may also be less exact
than what it was converted from, so it never takes the place of a copy in the usual layout.
"""

from collections.abc import Sequence

from workbench.boxes import Box, Partition, Piece, coalesce, contains, volume, whole
from workbench.core.model import (
    HOST,
    Area,
    ArraySpec,
    Converter,
    Copy,
    Form,
    Launch,
    Operation,
    Transfer,
)
from workbench.core.ordering import read_from, wait_for
from workbench.core.routes import Routes
from workbench.core.shortfall import Shortfall
from workbench.core.validity import Validity

_Pieces = list[Piece[Validity]]
# More than any distance between two nodes.
_FARTHEST = 10


class Coherence:
    """The copies of one array."""

    def __init__(self, array: ArraySpec, routes: Routes) -> None:
        self.array, self._routes = array, routes
        box = whole(array.shape)
        self.home = Copy(array, array.home, box, volume(box) * array.itemsize)
        self.copies: dict[tuple[int, Box, Form | None], Copy] = {}
        self._has_forms = False
        # The nodes on one of which it is always kept, if it is. One that lies on a device is not.
        self.lasting = routes.lasting if array.home in routes.lasting else ()
        self._partition = Partition(array.shape, Validity({self.home: None}, []), Validity.clone)
        self._covers: dict[Box, tuple[int, _Pieces]] = {}
        self._moved: set[Box] = set()

    def find(self, area: Area, node: int, form: Form | None = None) -> Copy | None:
        """Return the copy that a task on `node` uses for `area`, if there is one yet."""
        if node == self.home.node and not area.packed and form is None:
            return self.home
        return self.copies.get((node, area.box, form))

    def size(self, area: Area, form: Form | None = None) -> int:
        return sum(form.sizes) if form else area.elements * self.array.itemsize

    def create(self, area: Area, node: int, form: Form | None = None) -> Copy:
        """Add a copy that is valid nowhere. For a form, its twin must be there."""
        copy = Copy(self.array, node, area.box, self.size(area, form), area, form)
        if form:
            copy.twin, self._has_forms = self.find(area, node), True
            assert copy.twin is not None
            copy.twin.twins += 1
        self.copies[node, area.box, form] = copy
        return copy

    def remove(self, copy: Copy) -> None:
        """Forget a copy that has no `unsaved` pieces."""
        for piece in self.pieces(copy.box):
            filler = piece.state.holders.pop(copy, None)
            if not piece.state.holders:  # It was spoiled, and whoever reads it must learn so.
                piece.state.holders[self.home] = filler
        if copy.twin:
            copy.twin.twins -= 1
        del self.copies[copy.node, copy.box, copy.form]

    def pieces(self, box: Box) -> _Pieces:
        cuts, pieces = self._covers.get(box, (-1, []))
        # A tile that is still one piece is not affected by cuts elsewhere.
        if cuts != self._partition.cuts and not (len(pieces) == 1 and pieces[0].box == box):
            pieces = self._partition.cover(box)
            self._covers[box] = (self._partition.cuts, pieces)
        return pieces

    def holders(self, box: Box) -> list[Copy]:
        """Return the copies that are valid anywhere in `box`."""
        return list({copy: None for piece in self.pieces(box) for copy in piece.state.holders})

    def holders_by_piece(self, box: Box) -> list[dict[Copy, Operation | None]]:
        """Return the valid copies of each piece of `box`, with the operations that fill them."""
        return [piece.state.holders for piece in self.pieces(box)]

    def holdings(self) -> list[tuple[Box, int, Box | None]]:
        """Return each valid copy of the pieces that have left home: piece, node and copy's box."""
        found = (
            (piece.box, copy.node, None if copy.home else copy.box)
            for piece in self._partition
            if list(piece.state.holders) != [self.home]
            for copy in piece.state.holders
        )
        return list(dict.fromkeys(found))

    def whereabouts(self, box: Box) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the nodes that have the start of `box` by now, and those that it is bound for."""
        return self._partition.first_in(box).state.whereabouts(box)

    def unsaved(self, copy: Copy) -> _Pieces:
        """Return the pieces that would be lost with `copy`."""
        return [p for p in self.pieces(copy.box) if p.state.depends_on(copy, self.lasting)]

    def is_valid(self, area: Area, node: int, form: Form | None) -> bool:
        copy = self.find(area, node, form)
        for piece in self.pieces(area.box):  # noqa: SIM110  A generator would double the cost.
            if copy not in piece.state.holders:
                return False
        return True

    def add_shortfalls(self, area: Area, totals: Sequence[Shortfall], form: Form | None) -> None:
        """Add what reading `area` would take to the total of each node."""
        pieces = self.pieces(area.box)
        if form or self._has_forms:
            for total in totals:
                self._add_with_conversions(area.box, pieces, form, total)
            return
        for piece in pieces:
            state = piece.state
            nbytes = (
                area.elements if len(pieces) == 1 else volume(piece.box)
            ) * self.array.itemsize
            for total in totals:
                holder = self._nearest(state, total.node)
                total.add(holder, state.holders[holder], nbytes)

    def _add_with_conversions(
        self, box: Box, pieces: _Pieces, form: Form | None, total: Shortfall
    ) -> None:
        alike = self._alike(pieces, box, total.node, form) if form else None
        if form and pieces and not alike:
            total.conversions.append((total.node, form.converters[total.node][0]))
        holders = [alike or self._nearest(piece.state, total.node) for piece in pieces]
        for piece, holder in zip(pieces, holders, strict=True):
            total.add(holder, piece.state.holders[holder], volume(piece.box) * self.array.itemsize)
        for holder in () if alike else dict.fromkeys(holders):
            if holder.form:
                total.conversions.append((holder.node, holder.form.converters[holder.node][1]))

    def read(self, copy: Copy, box: Box, reader: Operation) -> list[Transfer]:
        """Make `copy` valid over `box` for `reader`, and return the transfers that this takes."""
        pieces = self.pieces(box)
        stale = [piece for piece in pieces if copy not in piece.state.holders]
        transfers = [] if not stale else self._pack(copy) if copy.form else self.fetch(stale, copy)
        for piece in pieces:
            read_from(reader, piece.state.holders[copy])
            piece.state.add_user(reader)
        return transfers

    def copy_out(self, area: Area, reader: Operation) -> list[Transfer]:
        """Fill a buffer on the host that is the user's, and never serves as a copy."""
        target = Copy(self.array, HOST, area.box, self.size(area), area)
        transfers = self.read(target, area.box, reader)
        for piece in self.pieces(area.box):
            del piece.state.holders[target]
        return transfers

    def write(self, copy: Copy, box: Box, writer: Launch) -> list[Transfer]:
        """Make `copy` the only valid one over `box`. Return what must be converted first."""
        transfers = []
        for other in self.holders(box) if self._has_forms else ():
            if other.form and not contains(box, other.box):
                rest = self.pieces(other.box)
                transfers += self._unpack(rest, other.node)
                for piece in rest:
                    del piece.state.holders[other]
        for piece in self.pieces(box):
            for user in piece.state.users:
                wait_for(writer, user)
            writer.superseded.append((self.array, piece.box, piece.state))
            piece.state = Validity({copy: writer}, [writer], writer)
        return transfers

    def back_up(self, box: Box) -> tuple[list[Transfer], Transfer]:
        """Plan how `box` gets to a temporary buffer on the host, and from there to its home."""
        area = Area(self.array, box, packed=True)
        stop = Copy(self.array, HOST, box, self.size(area), area, passing=True)
        arrivals, last = self.fetch(self.pieces(box), stop), self._move(stop, self.home, box)
        for piece in self.pieces(box):
            del piece.state.holders[stop]
        return arrivals, last

    def forget(self, failed: Transfer) -> None:
        """Withdraw the copy that a transfer did not fill, so that the next reader tries again."""
        for piece in self.pieces(failed.box):
            holders = piece.state.holders
            if holders.get(failed.target) is failed and len(holders) > 1:
                del holders[failed.target]

    def fetch(self, pieces: _Pieces, target: Copy) -> list[Transfer]:
        """Make `target`, which has the usual layout, valid over `pieces`."""
        transfers = self._unpack(pieces, target.node) if self._has_forms else []
        pieces = [piece for piece in pieces if target not in piece.state.holders]
        if HOST == self.home.node != target.node:
            sources = ((p, self._nearest(p.state, target.node).node) for p in pieces)
            far = [p for p, node in sources if not self._routes.is_direct(node, target.node)]
            transfers += self.fetch(far, self.home) if far else ()
        groups: dict[tuple[Copy, Operation | None], list[Box]] = {}
        for piece in pieces:
            source = self._nearest(piece.state, target.node)
            filler = piece.state.holders[source]
            settled = filler is None or (filler.done and not filler.error)
            groups.setdefault((source, None if settled else filler), []).append(piece.box)
        for (source, _), boxes in groups.items():
            transfers += [self._move(source, target, box) for box in coalesce(boxes)]
        return transfers

    def _pack(self, copy: Copy) -> list[Transfer]:
        assert copy.form is not None and copy.twin is not None
        pieces = self.pieces(copy.box)
        if alike := self._alike(pieces, copy.box, copy.node, copy.form):
            return [self._move(alike, copy, copy.box)]
        transfers = self.fetch(pieces, copy.twin)
        converter = copy.form.converters[copy.node][0]
        return [*transfers, self._move(copy.twin, copy, copy.box, converter)]

    def _unpack(self, pieces: _Pieces, near: int) -> list[Transfer]:
        """See that each piece is valid somewhere in the usual layout."""
        transfers = []
        for piece in pieces:
            source = self._nearest(piece.state, near)
            if source.form and source.twin:
                converter = source.form.converters[source.node][1]
                transfers.append(self._move(source, source.twin, source.box, converter))
        return transfers

    def _move(
        self, source: Copy, target: Copy, box: Box, converter: Converter | None = None
    ) -> Transfer:
        transfer = Transfer(
            queue=self._routes.queue(source.node, target.node),
            chained=self._routes.chains(source.node, target.node),
            cautious=self._routes.is_risky(source.node, target.node),
            copies=[source, target],
            box=box,
            nbytes=target.nbytes if target.form else volume(box) * self.array.itemsize,
            converter=converter,
            staged=not self._routes.is_direct(source.node, target.node),
            first=box not in self._moved,
        )
        self._moved.add(box)
        for piece in self.pieces(box):
            filler = piece.state.holders[source]
            if filler not in transfer.inputs:
                read_from(transfer, filler)
            if filler is not None:
                transfer.expected_end = max(transfer.expected_end, filler.expected_end)
            piece.state.holders[target] = transfer
            piece.state.add_user(transfer)
        return transfer

    def _nearest(self, state: Validity, node: int) -> Copy:
        """Return the best source for `node`, in the usual layout if there is one.

        Of equals the newest is preferred, since it tends to hold the neighbouring pieces too.
        """
        distance, least = self._routes.distance[node], _FARTHEST + _FARTHEST
        for copy in state.holders:
            if (far := distance[copy.node] + (_FARTHEST if copy.form else 0)) <= least:
                best, least = copy, far
        return best

    def _alike(self, pieces: _Pieces, box: Box, node: int, form: Form) -> Copy | None:
        """Return the nearest valid copy of just this box in this form."""
        holders = pieces[0].state.holders if pieces else ()
        found = (copy for copy in holders if copy.form is form and copy.box == box)
        return min(found, key=lambda copy: self._routes.distance[node][copy.node], default=None)

    def check(self) -> None:
        """Assert the invariants."""
        pieces = list(self._partition)
        assert sum(volume(piece.box) for piece in pieces) == volume(self.home.box)
        for piece in pieces:
            assert piece.state.holders, f"{piece.box} is valid nowhere"
            for copy in piece.state.holders:
                assert copy.home or self.copies[copy.node, copy.box, copy.form] is copy
                assert contains(copy.box, piece.box), (copy, piece.box)
        for copy in self.copies.values():
            if copy.twin and copy.area:
                assert self.find(copy.area, copy.node) is copy.twin
                valid = {copy in piece.state.holders for piece in self.pieces(copy.box)}
                assert len(valid) <= 1, f"{copy} is valid only in part"
