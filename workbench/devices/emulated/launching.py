"""One launch: its memory as blocks.c wants it, and which of its blocks are checked."""

import ctypes
import math
import mmap
from collections.abc import Sequence
from ctypes import c_double, c_int64, c_void_p
from dataclasses import dataclass

import numpy as np

from workbench.devices.emulated.compiling import EmulatedKernel
from workbench.devices.emulated.instrumenting import GAP
from workbench.devices.emulated.reports import Explainer, Report
from workbench.devices.launch_limits import DEFAULT_BLOCKS, Geometry
from workbench.modes import Array

# A block that has had a core for this long is taken to loop for ever.
BLOCK_SECONDS = 20.0
# A sample ends after this many accesses, which take a fraction of a second.
_SAMPLED_ACCESSES = 30_000_000
_SMALL_GRID = 64
_CELL_BYTES, _PRINTED_BYTES = 60, 1 << 20
# For fewer threads, starting on another core costs more than it is likely to gain.
_THREADS_FOR_A_CORE = 512
_NO_RESERVE = 0x4000


@dataclass(frozen=True, slots=True)
class Memory:
    """A buffer of the device. A kernel may use exactly its `nbytes`."""

    owner: Array
    address: int
    nbytes: int
    # Whether the checker looks for races on it.
    is_watched: bool = True

    @classmethod
    def new(cls, nbytes: int) -> "Memory":
        owner = np.empty(nbytes + 3 * GAP, np.uint8)
        return cls(owner, owner.ctypes.data // GAP * GAP + 2 * GAP, nbytes)

    def first(self, nbytes: int) -> "Memory":
        return Memory(self.owner, self.address, nbytes)


class _Launch(ctypes.Structure):
    _fields_ = (
        *(("objects", c_void_p), ("count", c_int64), ("arguments", c_void_p)),
        *(("grid", c_int64 * 3), ("block", c_int64 * 3)),
        *((name, c_int64) for name in ("shared_bytes", "local_bytes", "own_bytes")),
        *((name, c_int64) for name in ("next", "end", "is_checked")),
        *(("seconds", c_double), ("budget", c_int64), ("output", c_void_p)),
        *((name, c_int64) for name in ("printed", "room", "time", "checked")),
        *(("blocks", c_void_p), ("own_ends", c_void_p)),
    )


def grid_and_block(geometry: Geometry) -> tuple[tuple[int, ...], tuple[int, ...]]:
    block = (*(geometry.block or DEFAULT_BLOCKS[len(geometry.threads)]), 1, 1)[:3]
    pairs = zip((*geometry.threads, 1, 1), block, strict=False)
    return tuple(-(-count // size) for count, size in pairs), block


class Launch:
    """`args` are buffers and NumPy scalars. `checks` is "none", "sample" or "all"."""

    def __init__(
        self, kernel: EmulatedKernel, args: Sequence[object], geometry: Geometry, checks: str
    ) -> None:
        self._kernel, self._library, code = kernel, kernel.library, kernel.code
        self._grid, self._block = grid_and_block(geometry)
        self._blocks = math.prod(self._grid)
        self._checked = [] if checks == "none" else self._to_check(checks)
        # What the launch's pointers point to.
        self._kept: list[object] = list(args)
        self._objects = self._describe(args, geometry.shared)
        if self._checked:
            self._add_cells(args)
        values = [np.array(arg) if isinstance(arg, np.generic) else None for arg in args]
        addresses = [0 if value is None else self._keep(value) for value in values]
        self._output = np.empty(_PRINTED_BYTES * code.prints, np.uint8)
        self._record = _Launch(
            objects=self._keep(np.array(self._objects, np.int64)),
            count=len(self._objects),
            arguments=self._keep(np.array(addresses, np.int64)),
            grid=self._grid,
            block=self._block,
            shared_bytes=code.shared_end + geometry.shared + GAP,
            local_bytes=code.local_bytes,
            own_bytes=code.own_bytes,
            seconds=BLOCK_SECONDS * (10 if checks == "all" else 1),
            budget=2**62 if checks == "all" else _SAMPLED_ACCESSES,
            output=self._output.ctypes.data,
            room=self._output.size,
            blocks=self._keep(np.zeros((sum(map(len, self._checked)), 2), np.int64)),
            own_ends=self._keep(np.array(code.own_ends, np.int64)),
        )

    def _keep(self, array: Array) -> int:
        self._kept.append(array)
        return int(array.ctypes.data)

    def _to_check(self, checks: str) -> list[range]:
        """A sample has neighbours along each axis, and the blocks at the ends and in the middle."""
        count, (row, rows, _) = self._blocks, self._grid
        if checks == "all" or count <= _SMALL_GRID:
            return [range(count)]
        starts = {0, 2, row - 2, row, row * rows, count // 2 - 1, count - row - 2, count - 2}
        chosen = {n for start in starts for n in (start, start + 1) if 0 <= n < count}
        return [range(n, n + 1) for n in sorted(chosen)]

    def _describe(self, args: Sequence[object], dynamic: int) -> list[list[int]]:
        """Return for each object its address or offset, its size, cells, shift and sharedness."""
        code, variables = self._kernel.code, self._kernel.module.variables
        if len(args) != len(code.module.parameters):
            raise TypeError(f"The kernel takes {len(code.module.parameters)} arguments.")
        objects = [
            [a.address, a.nbytes, 0, 0, 0] if isinstance(a, Memory) else [0] * 5 for a in args
        ]
        addresses = (c_int64 * len(variables)).in_dll(self._library, "wb_variables")
        for each, address in zip(variables, addresses, strict=True):
            if each.is_shared:
                address = code.offsets.get(each.symbol, code.shared_end)
            objects.append([address, each.size or dynamic * each.is_shared, 0, 0, each.is_shared])
        return objects

    def _add_cells(self, args: Sequence[object]) -> None:
        """Give the checker room for what may be written. An array that is passed twice is one."""
        code, same = self._kernel.code, dict[tuple[int, ...], list[int]]()
        for index, each in enumerate(self._objects):
            if index >= len(args) or getattr(args[index], "is_watched", False):
                same.setdefault(tuple(each), []).append(index)
        for (_, size, *_, is_shared), indices in same.items():
            keys = {None, *indices}
            if size and (is_shared or keys & code.written):
                grain = min(code.grains.get(key, 16) for key in keys)
                # Only the pages that are touched take memory.
                flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE
                cells = mmap.mmap(-1, (size // grain + 4) * _CELL_BYTES, flags)
                address = self._keep(np.frombuffer(cells, np.uint8))
                for index in indices:
                    self._objects[index][2:4] = address, grain.bit_length() - 1

    def run(self, cores: int) -> None:
        """Start the blocks in their order, and raise the failure of the first that has one."""
        done = 0
        try:
            for checked in [*self._checked, range(self._blocks, self._blocks)]:
                self._run(range(done, checked.start), 1 if self._output.size else cores, False)
                self._run(checked, 1, True)
                done = checked.stop
        finally:
            if printed := self._record.printed:
                text = self._output[:printed].tobytes().decode(errors="replace")
                is_full = printed + 1 == _PRINTED_BYTES
                print(text, end="\n[The rest is left out.]\n" * is_full, flush=True)

    def _run(self, blocks: range, cores: int, is_checked: bool) -> None:
        if not blocks:
            return
        record, threads = self._record, len(blocks) * math.prod(self._block)
        record.next, record.end, record.is_checked = blocks.start, blocks.stop, is_checked
        reports = (Report * min(cores, len(blocks), -(-threads // _THREADS_FOR_A_CORE)))()
        self._library.wb_run(ctypes.byref(record), reports, len(reports))
        if failed := [report for report in reports if report.kind]:
            sizes = [size for _, size, *_ in self._objects]
            explainer = Explainer(self._kernel.code, self._grid, self._block, sizes, record.seconds)
            raise explainer.error(min(failed, key=lambda report: report.block))
