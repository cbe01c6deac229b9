"""The fields of StarPU's `tasks.rec`, and the checks that a file is one, and whole."""

import re
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from workbench.errors import RunFileError
from workbench.modes import Mode
from workbench.runs.formats.starpu.recutils import (
    LARGEST,
    Kind,
    Records,
    Texts,
    Words,
    decimals,
    hexadecimals,
)
from workbench.runs.formats.starpu.recutils_text import CUT_SHORT, Block, mistake, shown
from workbench.traces.trace import OWN_SHARE, SCRATCH

MODES = {
    "R": Mode.R,
    "W": Mode.W,
    "RW": Mode.RW,
    "RWC": Mode.Commute,
    "S": SCRATCH,
    "X": OWN_SHARE,
}
# Only writers commute, and one that does must see what the others wrote.
_SPELLINGS = MODES | {"RC": Mode.R, "WC": Mode.Commute, "SC": SCRATCH}
_SPELLINGS |= dict.fromkeys(["XC", "X-mpi", "X-mpiC"], OWN_SHARE)
# `ExactTag`, `Quoted`, `Predicted` and `Scheduler` are ours. StarPU passes over them.
_TEXTS = "Control Name Model Parameters ExactTag Quoted Predicted Scheduler"
# Once this many tasks have all had these fields, a last one without them was cut short.
_HABIT, _LATE_FIELDS = 10, ("EndTime", "Footprint")


def _modes(words: Words) -> list[int]:
    return [_SPELLINGS.get(word.decode(), -1) for word in words]


_REALS = partial(decimals, parse=float)
_HEX = Kind("up to 16 hex digits", hexadecimals, np.uint64, most=2**64 - 1)
_WHOLE = Kind("a whole number of up to 63 bits", least=-LARGEST)
_TIME = Kind("milliseconds, as in 12.5, up to 1e15", _REALS, np.float64, -1e15, 1e15)
_KINDS = {
    "JobId": Kind("a whole number from 0, of up to 63 bits"),
    "DependsOn": Kind("JobIds with spaces between them", least=-LARGEST, many=True),
    "SubmitOrder": _WHOLE,
    "Priority": _WHOLE,
    "WorkerId": _WHOLE,
    "MemoryNode": _WHOLE,
    "SubmitTime": _TIME,
    "StartTime": _TIME,
    "EndTime": _TIME,
    "GFlop": Kind("a number from 0, as in 0.25", _REALS, np.float64, 0, 1e30),
    "Iteration": Kind("whole numbers", least=-LARGEST, many=True),
    "Tag": _HEX,
    "Footprint": _HEX,
    "Handles": Kind("addresses in hex", hexadecimals, np.uint64, most=2**64 - 1, many=True),
    "Modes": Kind("R, W, RW, S, X or X-mpi, with or without C", _modes, np.int8, 1, 127, many=True),
    "Sizes": Kind("numbers of bytes, up to 256 TiB", most=2**48, many=True),
}


def read_records(path: Path) -> tuple[Records, list[str]]:
    """Return the records, and the texts whose numbers their text fields hold."""
    texts = Texts()
    records = Records(path, _KINDS | dict.fromkeys(_TEXTS.split(), texts.kind), _Checks())
    if not len(records):
        raise RunFileError(
            f"{path} is empty: it has no records. Give a tasks.rec from `starpu_fxt_tool`."
        )
    return records, texts.all()


class _Checks:
    """Sees each block before its values are read, so that a foreign file is soon refused."""

    def __init__(self) -> None:
        self._records = self._tasks = 0
        # How many records have had an MPIRank, and how many tasks the other fields.
        self._counts = Counter[str]()

    def __call__(self, block: Block) -> None:
        if block.unclosed and (missing := self._missing_at_end(block)):
            problem = f"the last record has no {missing}. {CUT_SHORT}"
            raise mistake(block.path, block.record_lines[-1], problem)
        _check_ids(block)
        tasks = block.have("WorkerId")
        self._records, self._tasks = self._records + len(block), self._tasks + int(tasks.sum())
        self._counts["MPIRank"] += int(block.have("MPIRank").sum())
        for name in _LATE_FIELDS:
            self._counts[name] += int(block.have(name)[tasks].sum())

    def _missing_at_end(self, block: Block) -> str | None:
        """Name a field that a last record, with no blank line after it, should have had."""

        def has(name: str) -> bool:
            return any(value.strip(b" -") for value in block.values(block.field(name)))

        if not (has("JobId") or has("Control")):
            return "JobId" if self._records else None
        needed = {
            "WorkerId": not self._records and not has("Control"),
            "EndTime": has("StartTime"),
            # StarPU ends each record with this, though its oldest versions do not.
            "MPIRank": 0 < self._records == self._counts["MPIRank"],
        }
        for name in _LATE_FIELDS if has("WorkerId") else ():
            if _HABIT <= self._tasks == self._counts[name]:
                needed[name] = True
        return next((name for name, need in needed.items() if need and not has(name)), None)


def _check_ids(block: Block) -> None:
    if (nameless := ~(block.have("JobId") | block.have("Control"))).any():
        remedy = "Give a tasks.rec from `starpu_fxt_tool`, or mend the record."
        if nameless.all() and (block.have("SubmitOrder") | block.have("Prefetch")).all():
            remedy = "This seems to be a sched.rec, which goes with a tasks.rec in a replay."
        line = block.record_lines[nameless.argmax()]
        raise mistake(block.path, line, f"the record has no JobId. {remedy}")
    ids = block.field("JobId")[:8]  # Not only the first, since a hint's has no rank.
    for field, value in zip(ids, block.values(ids), strict=True):
        if re.fullmatch(rb"\s*\d+_\d+\s*", value):
            raise block.mistake(
                field,
                f"the JobId {shown(value)} is from a trace of several MPI ranks.",
                "Give `starpu_fxt_tool` the file of one rank.",
            )
