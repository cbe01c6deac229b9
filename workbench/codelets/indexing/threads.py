"""The launch that a call gets when it gives no `threads`.

Along each axis there are as many threads as pass the guards of the kernel's writes. Where a write
has no guard, there are as many as its array has room for. Where it is not at the thread's own
place, as in a histogram, the arrays that are read there decide. Then the last thread is tried on
every access, to see that it stays inside.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from workbench.codelets.indexing import symbolic as sym
from workbench.codelets.indexing.accesses import Access, Trace
from workbench.codelets.indexing.bounds import Fit, fit, limit, reach
from workbench.codelets.indexing.symbolic import BLOCK_ID, GLOBAL_ID, LOCAL_ID, Atom
from workbench.devices.launch_limits import DEFAULT_BLOCKS


class Doubt(Exception):
    """Says why there is no default, and which settings would help."""

    def __init__(self, reason: str, settings: str = "`threads`") -> None:
        super().__init__(reason)
        self.settings = settings


class Call(NamedTuple):
    # For each array of the trace: its bytes in C, and its shape in Python.
    sizes: tuple[tuple[str, tuple[int, ...]], ...]
    values: tuple[tuple[str, int], ...]
    block: tuple[int, ...]
    # Whether it is launched in whole blocks even if none is given, as on CUDA.
    has_blocks: bool
    largest_block: int


_Choice: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]
_CHOICES_KEPT = 1024


def default_threads(trace: Trace, call: Call) -> _Choice:
    """Return the threads, and the block unless the driver may choose it. Or raise `Doubt`."""
    known: dict[Call, _Choice] = trace.launches
    if len(known) >= _CHOICES_KEPT:
        known.clear()
    return known.get(call) or known.setdefault(call, _choose(trace, call))


def _choose(trace: Trace, call: Call) -> _Choice:
    if trace.gap:
        raise Doubt(trace.gap)
    sizes = dict(call.sizes)
    outputs = [access.array for access in trace.accesses if access.writes]
    if outputs and all(0 in sizes.get(array or "", ()) for array in outputs):
        return (0,) * max(len(call.block), 1), call.block
    ids = trace.ids if outputs else frozenset[Atom]()
    if ids <= set(LOCAL_ID) and trace.may_hide_ids:
        raise Doubt("it is not plain to see where it takes its thread's id from")
    if not ids and any(a.kind == "atomic" and a.array for a in trace.accesses):
        raise Doubt("it uses atomic operations, but no array is indexed by the thread's id")
    used = {atom.args[0] for atom in ids}
    if ids and any(size > 1 and axis not in used for axis, size in enumerate(call.block)):
        raise Doubt(f"block={call.block} has an axis that it takes no id along")
    return _Launch(trace, call, ids).choose()


class _Use(NamedTuple):
    """An access with the call's numbers, and as it was written."""

    access: Access
    written: Access
    sizes: tuple[int, ...]

    def fit(self, variable: Atom) -> Fit | None:
        return fit(self.access, self.written, self.sizes, variable)


class _Need(NamedTuple):
    least: float
    most: float
    # What would give a strided loop one turn in each thread.
    ample: float = 0


class _Launch:
    def __init__(self, trace: Trace, call: Call, ids: frozenset[Atom]) -> None:
        self._trace, self._call, self._ids = trace, call, ids
        count = max([atom.args[0] + 1 for atom in ids] + [len(call.block), 1])
        self._axes = range(count)
        usual = list(DEFAULT_BLOCKS[count])
        while math.prod(usual) > call.largest_block:
            usual[usual.index(max(usual))] //= 2
        # Threads that cannot tell each other apart would repeat each other's work.
        apart = [not ids.isdisjoint((GLOBAL_ID[axis], LOCAL_ID[axis])) for axis in self._axes]
        usual = [size if is_apart else 1 for size, is_apart in zip(usual, apart, strict=True)]
        self._block = [*call.block, 1, 1][:count] if call.block else usual
        self._is_exact = not (call.block or call.has_blocks)
        self._uses = self._put_in(trace.accesses)

    def _put_in(self, accesses: Sequence[Access]) -> list[_Use]:
        sizes, block = dict(self._call.sizes), [sym.number(size) for size in self._block]
        values = {Atom("name", (name,)): sym.number(value) for name, value in self._call.values}
        values.update(zip(sym.BLOCK_SIZE, block, strict=False))
        blocks = {
            BLOCK_ID[axis]: sym.quotient(sym.symbol(GLOBAL_ID[axis]), size)
            for axis, size in enumerate(block)
        }
        put_in = functools.cache(lambda each: each.replaced(values, block).replaced(blocks))
        uses = []
        for written in dict.fromkeys(a._replace(line=0, loop=0) for a in accesses):
            conditions = tuple(
                c for each in written.conditions for c in sym.conjuncts(put_in(each))
            )
            if sym.ZERO not in conditions:
                indices = tuple(map(put_in, written.indices))
                access = written._replace(indices=indices, conditions=conditions)
                uses.append(_Use(access, written, sizes.get(written.array or "", ())))
        return uses

    def choose(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        single = [a for a in self._axes if self._ids.isdisjoint((GLOBAL_ID[a], BLOCK_ID[a]))]
        if not self._call.block:
            self._check_usual_block(single)
        for axis in single:
            self._block[axis] = self._one_block(axis)
        if single and self._ids:
            self._uses = self._put_in(self._trace.accesses)
        threads = [self._block[a] if a in single else self._threads(a) for a in self._axes]
        if not all(threads):
            return tuple(threads), self._call.block
        if math.prod(self._block) > self._call.largest_block:
            raise Doubt(f"it indexes by its place in one block, which cannot be {tuple(threads)}")
        self._is_exact &= self._ids <= set(GLOBAL_ID) or not (single or self._ids & {*BLOCK_ID})
        self._check_last_thread(threads)
        if self._is_exact:
            return tuple(map(self._steady, GLOBAL_ID, threads)), ()
        for axis in set(self._axes) - set(single):
            self._keep_inside(axis, threads[axis])
        return tuple(threads), tuple(self._block)

    def _check_usual_block(self, single: list[int]) -> None:
        """With no `block`, the kernel must not have one of its own in mind."""
        doubt = Doubt("what it indexes depends on the size of its blocks", "`block`")
        for axis in set(self._axes) - set(single):
            local, size = LOCAL_ID[axis], self._block[axis]
            if self._is_exact and BLOCK_ID[axis] in self._ids and local in self._ids:
                raise doubt
            for access, *_ in self._uses:
                parts = [each.leaves for each in access.indices + access.conditions]
                if local not in access.strided and any(
                    {local, GLOBAL_ID[axis]} <= p for p in parts
                ):
                    raise doubt
            if local in self._ids:
                need = self._need(local, [u for u in self._uses if _mentions(u.access, local)])
                if not need.least <= size <= need.most or (self._is_exact and need.least > 1):
                    raise doubt

    def _one_block(self, axis: int) -> int:
        local, size = LOCAL_ID[axis], self._block[axis]
        if local not in self._ids:
            return size
        need = self._need(local, self._uses)
        if self._call.block:
            if need.least > size:
                raise Doubt(
                    f"it indexes {need.least} elements by its place in a block of {size}",
                    "a larger `block`, or `threads`",
                )
            return size
        if not need.least and need.most == math.inf and not need.ample:
            raise Doubt("no array is indexed by the thread's id")
        return int(need.most if need.most < math.inf else max(need.least, size))

    def _threads(self, axis: int) -> int:
        need = self._need(GLOBAL_ID[axis], self._uses)
        return int(need.most if need.most < math.inf else max(need.least, need.ample))

    def _need(self, variable: Atom, uses: Sequence[_Use]) -> _Need:
        limits = {use: limit(use.access.conditions, variable) for use in uses}
        fits = {use: use.fit(variable) for use in uses}
        writes = [use for use in uses if use.access.writes]
        own = [use for use in writes if (found := fits[use]) and found.is_own and found.is_sure]
        # These are made by every thread, each for a share of work that must be found elsewhere.
        loose = [use for use in writes if limits[use] == math.inf and use not in own]
        deciding = uses if loose or (self._trace.cooperates and not own) else writes
        least, ample, is_found, arrays = 0.0, 0.0, False, dict[str, list[tuple[_Use, Fit]]]()
        for use in deciding:
            bound, found = limits[use], fits[use]
            is_indexed = use.access.is_indexed_by(variable)
            if not (is_indexed or use.access.writes):
                continue
            if variable in use.access.strided and (bound < math.inf or found):
                ample = max(ample, found.most if found and bound == math.inf else bound)
            elif bound < math.inf:
                least = max(least, bound)
            elif found and found.is_sure:
                arrays.setdefault(use.access.array or "", []).append((use, found))
            else:
                continue
            is_found |= is_indexed
        axis = "xyz"[variable.args[0]]
        if loose and not is_found and variable in GLOBAL_ID:
            raise Doubt(f"no guard and no array's size says how far the id goes along {axis}")
        needs = {name: _need_of(found, variable) for name, found in arrays.items()}
        most = min((need.most for need in needs.values()), default=math.inf)
        if max([least, *(need.least for need in needs.values())]) > most:
            raise Doubt(_conflict(least, needs, axis))
        if needs:
            return _Need(max(least, *(need.least for need in needs.values())), most)
        return _Need(max(least, bool(loose) and variable in GLOBAL_ID), most, ample)

    def _check_last_thread(self, threads: list[int]) -> None:
        counts = dict(zip(GLOBAL_ID, threads, strict=False))
        sizes = {}
        for axis, (count, size) in enumerate(zip(threads, self._block, strict=True)):
            if self._is_exact:  # The driver may make it all one block.
                size = min(count, self._call.largest_block)
            counts[LOCAL_ID[axis]] = size
            sizes[sym.BLOCKS[axis]] = sym.number(-(-count // size))
        for access, _, bounds in self._uses:
            if access.is_indexed_by(*counts) and not (self._is_exact and _by_block(access)):
                ends = zip(reach(access, counts, sizes), bounds, strict=False)
                if any(end and end > bound for end, bound in ends):
                    shown = " × ".join(map(str, threads))
                    raise Doubt(
                        f"the {shown} threads that its work needs would go past the end of "
                        f"{access.array!r}",
                        "arrays of the right sizes, or `threads`",
                    )
        for shared, size in () if self._call.block else self._trace.shared:
            for access, *_ in self._put_in([shared]) if shared.is_indexed_by(*LOCAL_ID) else ():
                if any(end and end > size for end in reach(access, counts, sizes)):
                    raise Doubt(
                        f"its shared array {access.array!r} is for a smaller block", "`block`"
                    )

    def _steady(self, variable: Atom, count: int) -> int:
        """Return the room in the output, if guards stop every thread that this adds.

        An OpenCL driver may compile the kernel anew for each size of launch, which should not
        happen whenever a guard's scalar changes.
        """
        uses = [u for u in self._uses if u.access.writes or u.access.is_indexed_by(variable)]
        if any(limit(use.access.conditions, variable) > count for use in uses):
            return count
        fits = [use.fit(variable) for use in uses if use.access.writes]
        return max(count, min((int(f.most) for f in fits if f and f.is_own), default=0))

    def _keep_inside(self, axis: int, count: int) -> None:
        """Threads are launched in whole blocks. Those that are added must come to no harm."""
        size, variable = self._block[axis], GLOBAL_ID[axis]
        launched = -(-count // size) * size
        for use in self._uses if launched > count else ():
            reached = min(limit(use.access.conditions, variable), launched)
            if reached <= count or variable in use.access.strided:
                continue
            found = use.fit(variable)
            if found is None or (found.is_sure and reached <= found.most):
                continue
            if self._call.block or self._trace.cooperates or not self._ids <= set(GLOBAL_ID):
                raise Doubt(
                    f"it needs {count} threads, and whole blocks of {size} would take it past the "
                    f"end of {use.access.array!r}",
                    "it a guard such as `if (i < n)`, or a `block` that divides that number",
                )
            self._block[axis] = next(n for n in range(size, 0, -1) if not count % n)
            return


def _by_block(access: Access) -> bool:
    """Say whether its index has the size of the launch, which is known only in whole blocks."""
    return access.is_indexed_by(*sym.BLOCKS)


def _mentions(access: Access, variable: Atom) -> bool:
    return any(variable in each.leaves for each in access.indices + access.conditions)


def _need_of(found: list[tuple[_Use, Fit]], variable: Atom) -> _Need:
    """Return what one array asks for. In `x[i + 1] - x[i]`, the furthest neighbour decides."""
    always = [f for use, f in found if not any(variable in c.leaves for c in use.access.conditions)]
    if not always:
        return _Need(*max((f.least, f.most) for _, f in found))
    furthest = min(always, key=lambda each: (each.most, -each.neighbour))
    part = [each for each in always if each.neighbour == furthest.neighbour]
    return _Need(max(each.least for each in part), furthest.most)


def _conflict(guarded: float, needs: Mapping[str, _Need], axis: str) -> str:
    for name, need in needs.items():
        if need.least > need.most:
            return f"{name!r} ends in the middle of what one thread takes of it"
    counts = [f"{need.most} for {name!r}" for name, need in needs.items()]
    counts += [f"{guarded} for its guard"] * bool(guarded)
    return f"along {axis} it would need {' and '.join(counts)}"
