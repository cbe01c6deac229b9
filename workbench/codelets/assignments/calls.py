"""From an assignment to the calls that carry it out."""

import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workbench.basics.boxes import Box, slabs, whole
from workbench.codelets.assignments.variants import MOST_ELEMENTS, Signature, variants_of
from workbench.codelets.calling.caller import Caller
from workbench.codelets.calling.entrance import Entrance, entrance_to
from workbench.data.handle import Handle
from workbench.devices.remote.places import variant_kind
from workbench.engine.constants import Boundary
from workbench.engine.language.primitives import WORD
from workbench.engine.memory.assignment import locate
from workbench.execution.executor import Executor

# A task's target takes this part of the smallest memory at most, beside its sources and the next.
_SHARE_OF_LIMIT = 4


class Call(NamedTuple):
    """The boxes are within the target and within the data."""

    entrance: Entrance
    target: Box
    sources: Sequence[Box]
    scalars: Sequence[int]


def calls_for(
    executor: Executor,
    name: str,
    target: Handle,
    data: Handle | None,
    on: object,
    boundary: Boundary = Boundary.EDGE,
    constant: bytes = b"",
    starts: Sequence[int] = (),
) -> Iterator[Call]:
    """`starts` says where in `data` the target begins. An edge of length 1 is a broadcast."""
    words = struct.unpack(f"{-(-len(constant) // WORD)}q", constant + bytes(-len(constant) % WORD))
    own, dtype = ((), target.dtype) if data is None else (data.shape, data.dtype)
    lacking, itemsize = target.ndim - len(own), max(target.dtype.itemsize, dtype.itemsize, 1)
    casts = () if dtype == target.dtype else (dtype.str[1:], target.dtype.str[1:])
    most = int(min(executor.machine.least_limit / _SHARE_OF_LIMIT, MOST_ELEMENTS * itemsize))
    lengths, starts = (1,) * lacking + own, starts or (0,) * target.ndim
    for box in slabs(whole(target.shape), itemsize, most):
        scalars, spans = [int(boundary)], []
        for (low, high), start, length in zip(box, starts, lengths, strict=True):
            spans.append(found := _spans(boundary, start + low, start + high, length))
            scalars += (start + low, length, found[0][0], found[1][0] if found[1:] else length)
        sources = [] if data is None else list(itertools.product(*spans[lacking:]))
        signature = Signature(
            target.ndim, target.dtype.itemsize, len(sources), len(own), len(words), *casts
        )
        yield Call(_entrance(executor, name, signature, on), box, sources, (*scalars, *words))


def _spans(boundary: Boundary, start: int, stop: int, length: int) -> Box:
    """Return the one or two parts of an axis that these positions come from, the lower first."""
    if start >= 0 and stop <= length:
        return ((start, stop),)
    if boundary == Boundary.WRAP and stop - start < length:
        low, high = start % length, (stop - 1) % length + 1
        return ((low, high),) if low < high else ((0, high), (low, length))
    if boundary == Boundary.WRAP:
        return ((0, length),)
    rule = Boundary.REFLECT if boundary == Boundary.REFLECT else Boundary.EDGE
    # A reflection turns at each end, of which two in a row cover the axis.
    period = max(length - 1, 1)
    turns = range(start + -start % period, stop, period)[:2] if rule == Boundary.REFLECT else ()
    found = [locate(rule, at, length) for at in (start, stop - 1, *turns)]
    return ((min(found), max(found) + 1),)


def _entrance(executor: Executor, name: str, signature: Signature, on: object) -> Entrance:
    known: dict[Any, Entrance] = executor.registry.built_ins
    if (key := (name, signature, on == "cpu")) not in known:
        # Reading C takes a moment, which the host's own tasks are spared.
        variants = variants_of(
            signature, () if on == "cpu" else {*map(variant_kind, executor.devices)}
        )
        known[key] = entrance_to(Caller(name, variants[0].parameters, variants, executor))
    return known[key]
