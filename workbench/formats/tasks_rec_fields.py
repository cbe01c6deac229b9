"""The fields of StarPU's `tasks.rec`, and the checks that a file is one, and whole."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from workbench.errors import RunFileError
from workbench.formats.recutils import LARGEST, Kind, Records, Texts
from workbench.formats.recutils_text import CUT_SHORT, Block, mistake, shown
from workbench.modes import Mode
from workbench.runs.trace import OWN_SHARE, SCRATCH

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


def _mode(word: bytes) -> int:
    return _SPELLINGS.get(word.decode(), -1)


_HEX = partial(int, base=16)
_WHOLE = Kind("a whole number of up to 63 bits", least=-LARGEST)
_TIME = Kind("milliseconds, as in 12.5, up to 1e15", float, np.float64, -1e15, 1e15)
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
    "GFlop": Kind("a number from 0, as in 0.25", float, np.float64, 0, 1e30),
    "Iteration": Kind("whole numbers", least=-LARGEST, many=True),
    "Tag": Kind("up to 16 hex digits", _HEX, np.uint64, most=2**64 - 1),
    "Footprint": Kind("up to 16 hex digits", _HEX, np.uint64, most=2**64 - 1),
    "Handles": Kind("addresses in hex", _HEX, np.uint64, most=2**64 - 1, many=True),
    "Modes": Kind("R, W, RW, S, X or X-mpi, with or without C", _mode, np.int8, 1, 127, many=True),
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
        # The fields that every task so far has had, and every record.
        self._tasks_had: dict[str, bool] = {}
        self._all_had_rank = True

    def __call__(self, records: Records, block: Block) -> None:
        def has(name: str) -> np.ndarray:
            found = np.zeros(len(block.record_lines), bool)
            found[block.records[block.fields.get(name.lower(), [])]] = True
            return found

        if block.unclosed and (missing := self._missing_at_end(records, block)):
            problem = f"the last record has no {missing}. {CUT_SHORT}"
            raise mistake(records.path, block.record_lines[-1], problem)
        self._all_had_rank &= bool(has("MPIRank").all())
        if (tasks := has("WorkerId")).any():
            for name in ("EndTime", "Footprint"):
                self._tasks_had[name] = self._tasks_had.get(name, True) and has(name)[tasks].all()

        if (nameless := ~(has("JobId") | has("Control"))).any():
            remedy = "Give a tasks.rec from `starpu_fxt_tool`, or mend the record."
            if not has("JobId").any() and (has("SubmitOrder") | has("Prefetch")).all():
                remedy = "This seems to be a sched.rec, which goes with a tasks.rec in a replay."
            line = block.record_lines[nameless.argmax()]
            raise mistake(records.path, line, f"the record has no JobId. {remedy}")

        ids = block.fields.get("jobid", np.empty(0, np.intp))[:8]
        for field, value in zip(ids, block.values(ids), strict=True):
            if re.fullmatch(rb"\s*\d+_\d+\s*", value):
                raise block.mistake(
                    field,
                    f"the JobId {shown(value)} is from a trace of several MPI ranks.",
                    "Give `starpu_fxt_tool` the file of one rank.",
                )

    def _missing_at_end(self, records: Records, block: Block) -> str | None:
        """Name a field that a last record with no blank line after it should have had."""
        has = block.fields.__contains__
        if len(records) and not (has("jobid") or has("control")):
            return "JobId"
        if has("starttime") and not has("endtime"):
            return "EndTime"
        if has("handles") and has("workerid") and not has("sizes"):
            return "Sizes"
        # StarPU ends each record with this. Its oldest versions do not.
        if len(records) and self._all_had_rank:
            rank = block.values(block.fields.get("mpirank", np.empty(0, np.intp)))
            return None if rank and rank[0].strip(b" -") else "MPIRank"
        expected = [name for name, always in self._tasks_had.items() if always and has("workerid")]
        return next((name for name in expected if not has(name.lower())), None)
