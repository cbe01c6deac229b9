"""StarPU's `sched.rec`, which overrides the scheduler. It names tasks by their submit orders."""

from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from workbench.errors import RunFileError
from workbench.runs.formats.starpu.recutils import LARGEST, Kind, Records
from workbench.runs.formats.starpu.recutils_text import Block, mistake
from workbench.traces.directives import Directives, Prefetch
from workbench.traces.graph import CycleError, Graph
from workbench.traces.trace import EDGE, Trace

_ORDER = Kind("a submit order")
_KINDS = {
    "SubmitOrder": _ORDER,
    "Priority": Kind("a whole number of up to 63 bits", least=-LARGEST),
    "SpecificWorker": Kind("a WorkerId, or -1 for any", least=-1),
    "Workers": Kind("WorkerIds with spaces between them", many=True),
    "Workerorder": Kind("a turn from 1, or 0 for any"),
    "DependsOn": Kind("submit orders with spaces between them", many=True),
    "Prefetch": _ORDER,
    "Parameters": Kind("the numbers of buffers, from 0", many=True),
    "MemoryNode": Kind("the number of a memory node, from 0", most=2**15 - 1),
}
_OF_TASKS = {"SubmitOrder", "Priority", "SpecificWorker", "Workers", "Workerorder"}
_OF_PREFETCHES = ("Parameters", "MemoryNode")

Fields = dict[str, list[int]]


def read(path: Path, trace: Trace) -> Directives:
    """Return what a file asks for the tasks of `trace`. Workers and nodes keep their numbers."""
    records = Records(path, _KINDS, _refuse_tasks)
    fields: list[Fields] = [{} for _ in range(len(records))]
    for name in _KINDS:
        owners, values = records.take(name)
        for record, value in zip(owners.tolist(), values.tolist(), strict=True):
            fields[record].setdefault(name, []).append(value)
    reader = _Reader(records, trace)
    for record, given in enumerate(fields):
        reader.add(record, given)
    reader.refuse_cycles()
    return reader.directives


def _refuse_tasks(block: Block) -> None:
    if (ran := block.have("JobId") & (block.have("WorkerId") | block.have("Footprint"))).any():
        problem = "this seems to be a tasks.rec. Give a sched.rec, which has no JobId."
        raise mistake(block.path, block.record_lines[ran.argmax()], problem)


class _Reader:
    def __init__(self, records: Records, trace: Trace) -> None:
        self.directives = Directives()
        self._records, self._trace = records, trace
        self._record = 0
        ids = trace.orders["task"] if len(trace.orders) else trace.tasks["id"]
        orders = trace.orders["order"] if len(trace.orders) else np.arange(1, len(ids) + 1)
        self._tasks: dict[int, int] = dict(zip(orders.tolist(), ids.tolist(), strict=True))
        self._shared = {order for order, count in Counter(orders.tolist()).items() if count > 1}
        self._buffers = Counter(trace.accesses["task"].tolist())
        self._workless = set(trace.tasks["id"][trace.tasks["codelet"] < 0].tolist())
        # The record that changed each task, and on each worker the task that has each turn.
        self._changed: dict[int, int] = {}
        self._turns: dict[int, dict[int, int]] = defaultdict(dict)

    def add(self, record: int, fields: Fields) -> None:
        self._record = record
        after = tuple(map(self._task, dict.fromkeys(fields.get("DependsOn", ()))))
        if "Prefetch" in fields:
            self._add_prefetch(fields, after)
        elif "SubmitOrder" in fields:
            self._change_task(fields, after)
        else:
            raise self._mistake("the record has no SubmitOrder or Prefetch. Name a task with one.")

    def refuse_cycles(self) -> None:
        added = list(self.directives.edges)
        for turns in self._turns.values():
            added += pairwise(turns[turn] for turn in sorted(turns))
        if not added:
            return
        try:
            Graph(
                self._trace.tasks, np.concatenate([self._trace.edges, np.array(added, EDGE)])
            ).order()
        except CycleError as error:
            steps = set(pairwise([*error.ids, error.ids[0]]))
            self._record = min(self._changed[edge[1]] for edge in added if edge in steps)
            raise self._mistake(
                f"this record makes a cycle: by their JobIds, {error}. "
                "Change its DependsOn or Workerorder."
            ) from None

    def _add_prefetch(self, fields: Fields, after: tuple[int, ...]) -> None:
        if extra := sorted(_OF_TASKS & fields.keys()):
            raise self._mistake(f"a Prefetch takes no {extra[0]}. Put that in a record of its own.")
        if missing := [name for name in _OF_PREFETCHES if name not in fields]:
            raise self._mistake(f"this Prefetch has no {missing[0]}. Add it.")
        task = self._task(order := fields["Prefetch"][0])
        for buffer in fields["Parameters"]:
            if buffer >= self._buffers[task]:
                raise self._mistake(
                    f"the task with submit order {order} has no buffer {buffer}. It has "
                    f"{self._buffers[task]}, and Parameters counts them from 0."
                )
            self.directives.prefetches.append(
                Prefetch(task, buffer, fields["MemoryNode"][0], after)
            )

    def _change_task(self, fields: Fields, after: tuple[int, ...]) -> None:
        if extra := [name for name in _OF_PREFETCHES if name in fields]:
            raise self._mistake(f"{extra[0]} goes with Prefetch. Put it in a record of that kind.")
        task = self._task(order := fields["SubmitOrder"][0])
        if self._changed.setdefault(task, self._record) != self._record:
            raise self._mistake(
                f"the record at line {self._line_of(task)} has the SubmitOrder {order} too. "
                "Merge the two."
            )
        self.directives.edges += [(before, task) for before in after]
        if "Priority" in fields:
            self.directives.priorities[task] = fields["Priority"][0]
        workers = tuple(dict.fromkeys(fields.get("Workers", ())))
        if (specific := fields.get("SpecificWorker", [-1])[0]) >= 0:
            if workers and specific not in workers:
                raise self._mistake(f"SpecificWorker {specific} is not in Workers. Remove either.")
            workers = (specific,)
        turn = fields.get("Workerorder", [0])[0]
        if turn and len(workers) > 1:
            raise self._mistake("a Workerorder is a turn on one worker. Add a SpecificWorker.")
        if task in self._workless:  # It needs no worker, and so takes no turn.
            return
        if workers:
            self.directives.workers[task] = workers
        if turn:
            if workers and (other := self._turns[workers[0]].setdefault(turn, task)) != task:
                raise self._mistake(
                    f"the record at line {self._line_of(other)} has turn {turn} on worker "
                    f"{workers[0]} too. Give each task its own Workerorder."
                )
            self.directives.turns[task] = turn

    def _task(self, order: int) -> int:
        if order not in self._tasks:
            known = f"{min(self._tasks)} to {max(self._tasks)}" if self._tasks else "none"
            raise self._mistake(
                f"no task has the submit order {order}. Use the SubmitOrder of the run's "
                f"tasks.rec ({known}), and not the JobId."
            )
        if order in self._shared:
            raise self._mistake(
                f"several tasks have the submit order {order}. Give each its own in tasks.rec."
            )
        return self._tasks[order]

    def _line_of(self, task: int) -> int:
        return int(self._records.lines[self._changed[task]])

    def _mistake(self, problem: str) -> RunFileError:
        return self._records.mistake(self._record, problem)
