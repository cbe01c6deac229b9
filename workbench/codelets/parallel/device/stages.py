"""Cutting a program into the kernels that a device runs one after another.

Each parallel loop is a kernel. What comes between them is repeated by every thread if it only
computes from scalars and shapes. Otherwise one thread runs it, and leaves its variables in a
scratch buffer. A loop around parallel loops is unrolled by the host.
"""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.codelets.parallel import tree
from workbench.codelets.parallel.device.lanes import LANES, Shared, shared_loops
from workbench.codelets.parallel.front.arithmetic import NARROW
from workbench.codelets.parallel.ranges import Interval
from workbench.codelets.parallel.tree import Element, Program, Statement, Untranslatable, Var
from workbench.devices.base import SCRATCH_BYTES
from workbench.devices.launch_limits import Geometry

BLOCK = 256
_BLOCKS = {1: (BLOCK,), 2: (32, 8), 3: (32, 4, 2)}
# Where neighbours take about as many steps as each other, a warp should be a compact patch.
_SQUARER = (8, 16)
_MOST_ALONG_Y, _SHORTEST_ROW = 65535, 16
# Blocks that end with atomics should be few, and this many still fill the largest GPUs.
_SOME_BLOCKS, _FEW_BLOCKS, _MANY_BLOCKS, _HUGE = 2**5, 2**10, 2**20, 2**24


@dataclass(eq=False)
class Stage:
    """A kernel. It runs `before`, and then its loop if it has one and all the `tests` hold."""

    before: list[Statement]
    tests: list[tree.Expr]
    loop: tree.Parallel | None = None
    # The counters of the loops that the host unrolls.
    counters: list[Var] = field(default_factory=list)
    # Whether each axis of the loop has one of the launch, and whether a thread has many iterations.
    has_axes: bool = False
    strides: bool = True
    # If a warp runs each iteration: the loops that its threads share, and the warps in a block.
    shared: Shared = field(default_factory=dict)
    warps: int = 0
    # Whether its iterations can be numbered in 32 bits.
    is_narrow: bool = False

    @property
    def body(self) -> list[Statement]:
        tests = [tree.If(test, []) for test in self.tests]
        return [*self.before, *tests, *filter(None, [self.loop])]

    def geometry(self, intervals: Sequence[Interval], most_threads: int) -> Geometry | None:
        """Return None if it has no iterations."""
        if not (loop := self.loop):
            return Geometry((1,), (1,))
        extents = [intervals[each] for each in loop.ranges]
        if any(low > high or high < 1 for low, high in extents):
            return None
        threads = [high for _, high in extents[::-1]]
        threads = threads if self.has_axes else [math.prod(threads)]
        block = [LANES, self.warps] if self.shared else list(_BLOCKS[len(threads)])
        block = list(_SQUARER) if self.has_axes and len(block) == 2 and _diverges(loop) else block
        threads = [LANES, *threads] if self.shared else threads
        for axis in range(1, len(block)) if self.has_axes else ():
            while block[axis] >= 2 * threads[axis]:  # Half of the block would be idle.
                block[0], block[axis] = 2 * block[0], block[axis] // 2
        while math.prod(block) > most_threads:
            block[max(axis for axis, size in enumerate(block) if size > 1)] //= 2
        is_exact = all(low == high for low, high in extents)
        is_huge = math.prod(threads) > _HUGE and not loop.private
        is_joint = loop.reductions or loop.private or not is_exact
        room = _MANY_BLOCKS if not is_joint else _FEW_BLOCKS * (4 if is_huge else 1)
        needed = [-(-count // size) for count, size in zip(threads, block, strict=True)]
        for axis, size in enumerate(block) if self.strides else ():
            # The later axes get most of the room, and each block an equal share of this one.
            most = max(room // math.prod(needed[axis + 1 :]), min(room, _SOME_BLOCKS))
            turns = -(-needed[axis] // min(most, _MOST_ALONG_Y if axis else most))
            blocks = -(-needed[axis] // turns)
            threads[axis], room = blocks * size, room // blocks
        return Geometry(tuple(threads), tuple(block))


class Unrolled(NamedTuple):
    loop: tree.For
    steps: list[Stage | Unrolled]


def _diverges(loop: tree.Parallel) -> bool:
    """Say whether its iterations loop until they are done, and need no warp to lie in one row."""
    inside = list(tree.statements(loop.body))
    is_joint = loop.reductions or any(getattr(each, "is_per_row", False) for each in inside)
    return not is_joint and any(getattr(each, "word", "") == "break" for each in inside)


def _has_parallel(statement: Statement) -> bool:
    return any(isinstance(each, tree.Parallel) for each in tree.statements([statement]))


class Stages:
    """`state` has the variables that lie in the scratch buffer, with the word of each."""

    def __init__(self, program: Program, *, is_general: bool = False, warps: int = 0) -> None:
        """With `is_general`, the kernels are for any launch. A block may have so many `warps`."""
        self.program, self._is_general, self._warps = program, is_general, warps
        self.all: list[Stage] = []
        body = self._flagged(program.body)
        self._counts = Counter(tree.assigned(body))
        self._changing = set[Var]()
        count = -1
        while count < (count := len(self._changing)):
            self._find_changing(body, False)
        self.steps = self._cut(body, [], [], [])
        uses = Counter(v for stage in self.all for v in {*tree.mentioned(stage.body)})
        reduced = {r.target for s in self.all if s.loop for r in s.loop.reductions}
        repeated = {v for s in self.all if s.counters for v in tree.mentioned(s.body)}
        shared = [v for v in self._counts if uses[v] > 1 or v in reduced or v in repeated]
        self.state = {v: at for at, v in enumerate(v for v in shared if v in self._changing)}
        if 8 * len(self.state) > SCRATCH_BYTES:
            place = next(stage.loop.place for stage in self.all if stage.loop)
            raise Untranslatable("Too many variables outlive a loop. Use an array.", place)
        for stage in self.all:
            needed = {*tree.mentioned(stage.body[len(stage.before) :]), *self.state}
            tree.prune(stage.before, needed)

    def _flagged(self, body: list[Statement]) -> list[Statement]:
        """Give each `if` around parallel loops a variable, since they may change what it tests."""
        found: list[Statement] = []
        for each in body:
            if isinstance(each, tree.If) and _has_parallel(each):
                found.append(tree.Assign(flag := Var("is_taken", tree.BOOL), each.test))
                each = tree.If(flag, self._flagged(each.body), self._flagged(each.orelse))
            elif isinstance(each, tree.For) and _has_parallel(each):
                inner, each = each.body, copy.copy(each)
                each.body = self._flagged(inner)
            found.append(each)
        return found

    def _is_pure(self, statement: Statement, is_nested: bool) -> bool:
        """Say whether each thread of each later kernel can run it again."""
        for part in tree.mentioned([statement]):
            is_read = isinstance(part, Element) and part.array.values is None
            if is_read and (part.array.shape or part.array.is_written):  # type: ignore[union-attr]
                return False
            if part in self._changing:
                return False
        if is_nested and any(self._counts[each] > 1 for each in tree.assigned([statement])):
            return False
        return not any(isinstance(each, tree.Fail) for each in tree.statements([statement]))

    def _find_changing(self, body: list[Statement], is_nested: bool) -> None:
        for each in body:
            if isinstance(each, tree.Parallel):
                self._changing |= {r.target for r in each.reductions if isinstance(r.target, Var)}
            elif _has_parallel(each):
                for block in tree.blocks_of(each):
                    self._find_changing(block, True)
            elif not self._is_pure(each, is_nested):
                self._changing.update(tree.assigned([each]))

    def _cut(
        self,
        body: list[Statement],
        pure: list[Statement],
        tests: list[tree.Expr],
        counters: list[Var],
    ) -> list[Stage | Unrolled]:
        steps, serial = list[Stage | Unrolled](), list[Statement]()

        def add(before: list[Statement], loop: tree.Parallel | None = None) -> None:
            # Each kernel prunes its own statements.
            stage = Stage(list(map(tree.copied, before)), tests if loop else [], loop, counters)
            self.all.append(self._shaped(stage))
            steps.append(stage)

        def guarded(statements: list[Statement]) -> list[Statement]:
            for test in tests[::-1]:
                statements = [tree.If(test, statements)]
            return statements

        for each in [*body, None]:
            if each is not None and not _has_parallel(each):
                self._refuse_jumps(each)
                serial.append(each)
                continue
            repeatable = [s for s in serial if self._is_pure(s, bool(tests or counters))]
            if repeatable != serial:
                add([*pure, *guarded(serial)])
            pure += guarded(repeatable)
            if isinstance(each, tree.Parallel):
                add(pure, each)
            elif isinstance(each, tree.If):
                opposite = tree.Op("!", (each.test,), tree.BOOL)
                for test, block in zip((each.test, opposite), tree.blocks_of(each), strict=True):
                    steps += self._cut(block, pure, [*tests, test], counters)
            elif isinstance(each, tree.For) and all(map(self.program.ranges.is_exact, each.ranges)):
                inner = self._cut(each.body, list(pure), tests, [*counters, each.counter])
                steps.append(Unrolled(each, inner))
            elif each is not None:
                raise Untranslatable(
                    "A device cannot decide how often to run a parallel loop. Loop over a `range` "
                    "of scalars and shapes with no `return`, or call the codelet in the loop.",
                    next(s.place for s in tree.statements([each]) if hasattr(s, "place")),
                )
            serial = []
        return steps

    def _refuse_jumps(self, statement: Statement, within: tuple[object, ...] = ()) -> None:
        if isinstance(statement, tree.Jump) and (statement.block or "loop") not in within:
            raise Untranslatable(
                f"A device cannot `{statement.word}` past a parallel loop. Put that under an `if`.",
                statement.place,
            )
        own = "loop" if isinstance(statement, tree.For | tree.Loop) else statement
        for inner in (each for block in tree.blocks_of(statement) for each in block):
            self._refuse_jumps(inner, (*within, own))

    def _shaped(self, stage: Stage) -> Stage:
        if not (loop := stage.loop):
            return stage
        ranges = self.program.ranges
        stage.is_narrow = ranges.at_most(ranges.product(loop.ranges), ranges.fixed(NARROW))
        *outer, last = loop.ranges
        fits = [ranges.at_most(each, ranges.fixed(_MOST_ALONG_Y)) for each in outer]
        fits.append(ranges.at_most(last, ranges.fixed(NARROW)))
        # Threads along x beyond the end of a short row would be idle.
        is_long = not outer or ranges.at_most(ranges.fixed(_SHORTEST_ROW), last)
        stage.has_axes = len(outer) < len(_BLOCKS) and (is_long or self._is_general)
        # With a loop in each thread, a launch also suits other values of the scalars.
        varies = any(isinstance(key, str) for each in loop.ranges for key in ranges.inputs[each])
        is_small = stage.has_axes and (all(fits) or self._is_general)
        is_plain = not (loop.reductions or loop.private)
        stage.strides = not (is_small and is_plain and (self._is_general or not varies))
        if self._warps and (shared := shared_loops(loop, self.program)):
            stage.shared, stage.warps = shared, self._warps
            stage.has_axes, stage.strides = False, True
        return stage

    def schedule(
        self, intervals: Sequence[Interval], steps: Sequence[Stage | Unrolled] | None = None
    ) -> Iterator[tuple[Stage, tuple[int, ...]]]:
        """Yield the launches, each with the values of its counters."""
        for step in self.steps if steps is None else steps:
            if isinstance(step, Stage):
                yield step, ()
                continue
            inner = list(self.schedule(intervals, step.steps))
            for value in range(*(intervals[each][0] for each in step.loop.ranges)):
                yield from ((stage, (value, *values)) for stage, values in inner)

    def unrolled(self, steps: Sequence[Stage | Unrolled] | None = None) -> Iterator[tree.For]:
        for step in self.steps if steps is None else steps:
            if isinstance(step, Unrolled):
                yield step.loop
                yield from self.unrolled(step.steps)
