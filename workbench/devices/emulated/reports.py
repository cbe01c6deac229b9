"""What the checker has found, in the user's terms."""

import ctypes
import math
import re
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from workbench.devices.emulated.instrumenting import How, Instrumented
from workbench.devices.verdicts import at_lines

LANES = 32


class Kind(IntEnum):
    """As in blocks.c."""

    STRAY, MISALIGNED, RACE, UNWRITTEN, DIVERGED, MASK, TIMEOUT, DEEP, FAILED, NO_MEMORY = range(
        1, 11
    )


class Report(ctypes.Structure):
    """`offset` is a mask for DIVERGED and MASK, and the address of a text or 0 for FAILED."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("kind", "block", "thread", "site", "object", "offset", "size"),
            *("other_block", "other_thread", "other_site"),
        )
    )


class Explainer:
    """`sizes` are those of the launch's objects."""

    def __init__(
        self,
        code: Instrumented,
        grid: Sequence[int],
        block: Sequence[int],
        sizes: Sequence[int],
        seconds: float,
    ) -> None:
        self._code, self._grid, self._block, self._sizes = code, grid, block, sizes
        self._seconds = seconds
        self._variables = dict(enumerate(code.module.variables, len(code.module.parameters)))

    def error(self, report: Report) -> Exception:
        kind, who = Kind(report.kind), self._thread(report.thread, report.block)
        line = self._code.sites[report.site].line
        other = None
        error: Exception
        if kind is Kind.STRAY:
            error = IndexError(f"Out of bounds: {who} {self._stray(report)}")
        elif kind is Kind.RACE:
            error, other = RuntimeError(self._race(report)), "The other access is at"
        elif kind is Kind.DIVERGED:
            error = RuntimeError(self._divergence(report))
            other = "The other waits at" if report.other_site > 0 else None
        elif kind is Kind.TIMEOUT:
            error = TimeoutError(
                f"An endless loop: {who} is still in this loop after its block has run for "
                f"{self._seconds:g} s. Check the loop's condition, and that it waits for no later "
                "block. If the work is real, spread it over more blocks."
            )
        elif kind is Kind.NO_MEMORY:
            error = MemoryError("The host has no room for a block's threads. Use smaller blocks.")
        else:
            error = RuntimeError(self._other(kind, report, who))
        second = other and (other, self._code.sites[report.other_site].line)
        return at_lines(error, line, second or None)

    def _thread(self, rank: int, block: int | None = None) -> str:
        of = "" if block is None else f" of block {_index(block, self._grid)}"
        return f"thread {_index(rank, self._block)}{of}"

    def _verb(self, site: int) -> str:
        how = self._code.sites[site].how
        return (
            "reads"
            if not how & How.WRITE
            else "atomically updates"
            if how & How.ATOMIC
            else "writes"
        )

    def _element(self, report: Report) -> tuple[str, str, str]:
        """Return an access as `x[3]`, its object's name, and how large that is."""
        variable, local = self._variables.get(report.object), self._code.sites[report.site].local
        name, size = local or (
            variable.name if variable else self._code.module.parameters[report.object].name,
            self._sizes[report.object],
        )
        unit, shape = self._code.sites[report.site].unit or max(report.size, 1), list[int]()
        if variable and variable.size:
            # An array of structs begins as `[4 x %struct.P]`, and nests its axes likewise.
            shape = [int(n) for n in re.findall(r"\[(\d+) x ", variable.type.partition("%")[0])]
            unit = size // math.prod(shape)
            if not shape and 0 <= report.offset < size:
                return name, name, f"{size:,} bytes"
        elif size % unit or report.offset % unit + report.size > unit:
            return (
                f"{report.size} bytes of {name} from byte {report.offset}",
                name,
                f"{size:,} bytes",
            )
        index, indices = report.offset // unit, list[int]()
        for length in shape[:0:-1]:
            index, inner = divmod(index, length)
            indices.insert(0, inner)
        count = " by ".join(f"{length:,}" for length in shape or [size // unit])
        element = name + "".join(f"[{each}]" for each in (index, *indices))
        return element, name, f"{count} element{'s' * (count != '1')}"

    def _stray(self, report: Report) -> str:
        verb = self._verb(report.site)
        if report.object < 0 and not self._code.sites[report.site].local:
            return f"{verb} the address {report.offset % 2**64:#x}, which is in none of its arrays."
        element, name, size = self._element(report)
        remedy = "Check the index. A launch is rounded up to whole blocks, so guard it with `if`."
        if report.object in self._code.dynamic:
            remedy = "Its size is what `shared` gives, in bytes."
        elif report.object < 0 or report.object in self._variables or report.offset < 0:
            remedy = "Check the index."
        return f"{verb} {element}, but {name} has {size}. {remedy}"

    def _race(self, report: Report) -> str:
        variable = self._variables.get(report.object)
        space = "shared" if variable and variable.is_shared else "global"
        other = self._thread(report.other_thread, report.other_block)
        verbs = self._verb(report.site), self._verb(report.other_site)
        is_one_warp = report.thread // LANES == report.other_thread // LANES
        if report.block != report.other_block:
            remedy = (
                "Blocks run in any order, and no barrier joins them. Use an atomic, write to "
                "another array, or split the work into two kernels."
            )
        elif self._code.sites[report.site].how & How.VOLATILE and is_one_warp:
            remedy = "A warp's threads need not keep in step. Put __syncwarp() between them."
        elif verbs == ("writes", "writes"):
            remedy = "Let one thread write it, use an atomic, or put __syncthreads() between them."
        else:
            remedy = "Put __syncthreads() between them, or use an atomic."
        return (
            f"A race on {space} memory: {self._thread(report.thread, report.block)} {verbs[0]} "
            f"{self._element(report)[0]}, and {other} {verbs[1]} it, with nothing to say which "
            f"comes first. {remedy}"
        )

    def _divergence(self, report: Report) -> str:
        who, other = self._thread(report.thread, report.block), self._thread(report.other_thread)
        fate = "waits elsewhere" if report.other_site > 0 else "has ended without reaching it"
        if not report.size:
            return (
                f"A warp's barrier that only some threads reach: {who} waits here for the lanes "
                f"of the mask {report.offset:#010x}, but {other} {fate}. Let all of them make "
                "this call, or name only those that do."
            )
        return (
            f"A barrier that only some threads reach: {who} waits here, as do {report.size:,} of "
            f"{math.prod(self._block):,} in all, but {other} {fate}. Move __syncthreads() out of "
            "the condition or loop, and let no thread return before it."
        )

    def _other(self, kind: Kind, report: Report, who: str) -> str:
        if kind is Kind.UNWRITTEN:
            return (
                f"Shared memory that nothing wrote: {who} {self._verb(report.site)} "
                f"{self._element(report)[0]}, which holds garbage at first. Write it, and then "
                "call __syncthreads()."
            )
        if kind is Kind.MISALIGNED:
            return (
                f"A misaligned address: {who} {self._verb(report.site)} {report.size} bytes of "
                f"{self._element(report)[1]} from byte {report.offset}. On a GPU, a value must "
                "begin at a multiple of its type's alignment."
            )
        if kind is Kind.MASK:
            return f"The mask {report.offset:#010x} leaves out {who}, which makes the call. Add it."
        if kind is Kind.DEEP:
            return f"The stack overflows in {who}. Make the recursion shallower."
        why = ctypes.string_at(report.offset).decode(errors="replace") if report.offset else ""
        return f"{why or 'A trap, a call of no function, or unreachable code is reached'} in {who}."


def _index(number: int, shape: Sequence[int]) -> str:
    """Return a place in a grid or a block as x, or as (x, y) and so on."""
    axes = max((axis + 1 for axis, length in enumerate(shape) if length > 1), default=1)
    index = tuple(map(int, np.unravel_index(number, shape[:axes], order="F")))
    return str(index if axes > 1 else index[0])
