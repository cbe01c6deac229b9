"""Many tasks that read one region of many pieces would cost the product of the two numbers.

So the second in a row asks for a `GATHER`, which follows the pieces' writers. The readers then use
one piece that stands in for all. Before the array is next written, a `DISPERSE` follows them, and
takes their place as a reader of each piece.

The same product arises when a piece with many readers is cut into many, since each fragment has
them all. A `FUNNEL` first follows those readers, and is left as the only one.
"""

from __future__ import annotations

from workbench.engine.constants import READS, WRITES, Kind
from workbench.engine.records import Region, Request

MANY_PIECES = 256


def is_plain_read(request: Request, mode: int) -> bool:
    return request.kind == Kind.KERNEL and mode == READS


def is_gathered(request: Request, region: Region, mode: int) -> bool:
    root = region.root
    return root.is_gathered and root.crowded == region.base and is_plain_read(request, mode)


def wants_gathering(request: Request, region: Region, mode: int) -> bool:
    root = region.root
    return root.crowded == region.base and not root.is_gathered and is_plain_read(request, mode)


def changes_order(request: Request, mode: int) -> bool:
    return mode & WRITES != 0 or request.kind == Kind.JOIN
