"""When to join the pieces of an array into one again.

Regions that cross, such as rows and columns, cut an array into as many pieces as the product of
their numbers. A join ends that, but it brings the array home and outdates its regions.
"""

from workbench.basics.boxes import Box

# Tiles with halos on three axes have this many each.
_PIECES_PER_REGION = 8
# Any array may have the first number of pieces, and a large one up to the second.
_FEWEST, _MOST, _BYTES_PER_PIECE = 2**11, 2**16, 2**14
# A loop gains from keeping its pieces, unless one region cuts more than this many.
_CUTS_IN_A_LOOP = 700
_BOXES_KEPT = 2**16


class Fragmentation:
    def __init__(self, nbytes: int) -> None:
        self._usual = self._allowed = min(max(nbytes // _BYTES_PER_PIECE, _FEWEST), _MOST)
        self._regions = 0
        self._seen: set[int] = set()

    def note_region(self, box: Box, cuts: int, pieces: int) -> bool:
        """Count a region that has just been cut out, and say whether to try a join."""
        self._regions += 1
        is_due = pieces > self._allowed + _PIECES_PER_REGION * self._regions
        if is_due:  # Unless they are joined, the pieces must double before the next look.
            self._allowed = 2 * pieces
        # The program was here before a join, and would be again after the next.
        is_loop = hash(box) in self._seen and cuts <= _CUTS_IN_A_LOOP
        if len(self._seen) >= _BOXES_KEPT:
            self._seen.clear()
        self._seen.add(hash(box))
        return is_due and not is_loop

    def start_again(self) -> None:
        self._allowed, self._regions = self._usual, 0
