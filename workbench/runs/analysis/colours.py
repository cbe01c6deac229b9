"""A colour for each codelet, the same in every view of this process."""

import threading
from collections import Counter
from collections.abc import Sequence

# From the colour-blind-safe schemes of Okabe and Ito, and of Paul Tol: those that show on both
# white and near-black. Grey is kept for transfers, and pure red for failures.
PALETTE = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#ddcc77",
    "#aa4499",
    "#999933",
    "#99ddcc",
)


class Colours:
    """Remembers the colour that each name was given."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        self._uses = Counter[str]()
        self._lock = threading.Lock()

    def of(self, names: Sequence[str]) -> list[str]:
        """Return the colours of names that are shown together."""
        with self._lock:
            here = Counter(self._given.get(name) for name in names)
            taken = set[str]()
            for name in dict.fromkeys(names):
                # Two that got one colour in different views are parted when they meet.
                clashes = self._given.get(name) in taken and not all(map(here.get, PALETTE))
                if clashes or name not in self._given:
                    # Once the palette is used up, repeat a colour from another view first.
                    colour = min(PALETTE, key=lambda each: (here[each], self._uses[each]))
                    self._given[name] = colour
                    here[colour] += 1
                    self._uses[colour] += 1
                taken.add(self._given[name])
            return [self._given[name] for name in names]


CODELET_COLOURS = Colours()
