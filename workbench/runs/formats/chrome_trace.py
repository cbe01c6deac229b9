"""Chrome's trace event JSON, which Perfetto opens."""

import heapq
import json
import math
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.runs.formats import labels
from workbench.runs.formats.labels import OUTCOMES, each_note, each_row
from workbench.traces.graph import Graph, Rows
from workbench.traces.trace import Table, Trace, array_name, ends_of, started
from workbench.traces.work import with_helps

Integers = NDArray[np.int64]

# The format groups its tracks as the threads of processes.
_WORKERS, _LINKS, _MEMORY, _PROGRAM = 1, 2, 3, 4
_GROUPS = {_WORKERS: "Workers", _LINKS: "Links", _MEMORY: "Memory", _PROGRAM: "Program"}


class _Slices(NamedTuple):
    """Intervals in whole nanoseconds. No two on a thread overlap."""

    thread: Integers
    start: Integers
    length: Integers


def write(trace: Trace, path: Path) -> None:
    about = f'{{"title":{_string(labels.title(trace))},"predicted":{json.dumps(trace.predicted)}}}'
    with labels.text_file(path) as file:
        file.write(f'{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":[\n')
        events = _Events(trace).all()
        file.write(next(events))
        file.writelines(f",\n{event}" for event in events)
        file.write("\n]}\n")


class _Events:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        # The group and the name of each thread, whose ids follow those of the groups.
        self._threads: list[tuple[int, str]] = []

    def all(self) -> Iterator[str]:
        trace = self._trace
        ran = started(trace.tasks)
        workers = [worker.name for worker in trace.workers]
        work = with_helps(trace)
        laid = self._lay_out(_WORKERS, workers, np.where(started(work), work["worker"], -1), work)
        count = len(trace.tasks)
        tasks = _Slices(*(column[:count] for column in laid))
        parts = [
            self._tasks(tasks),
            self._helps(work[count:], _Slices(*(column[count:] for column in laid))),
            self._arrows(tasks, ran),
            self._copies(trace.transfers, "transfer"),
            self._copies(trace.packings, "packing"),
            self._pauses(),
            self._memory(),
        ]
        # The names come last, when all the threads are known.
        return chain(*parts, self._names())

    def _thread(self, group: int, name: str) -> int:
        self._threads.append((group, name))
        return len(_GROUPS) + len(self._threads)

    def _lay_out(self, group: int, names: list[str], lanes: NDArray[Any], table: Table) -> _Slices:
        """Give each lane a thread, and more where its rows overlap, as on a GPU's streams."""
        start, end = _nanoseconds(table["start"]), _nanoseconds(ends_of(table, self._trace))
        thread = np.zeros(len(table), np.int64)
        order = np.lexsort((end, start, lanes))
        bounds = np.searchsorted(lanes[order], np.arange(len(names) + 1))
        for lane, name in enumerate(names):
            rows = order[bounds[lane] : bounds[lane + 1]]
            levels = _levels(start[rows], end[rows])
            thread[rows] = self._thread(group, name) + levels
            for level in range(1, levels.max(initial=0) + 1):
                self._thread(group, f"{name} ({level + 1})")
        # A reader adds microseconds in floating point, and could take slices that touch to overlap.
        order = order[np.argsort(thread[order], kind="stable")]
        this, following = order[:-1], order[1:]
        end[this[(end[this] == start[following]) & (thread[this] == thread[following])]] -= 1
        return _Slices(thread, start, np.maximum(end - start, 0))

    def _helps(self, helps: Table, slices: _Slices) -> Iterator[str]:
        names = list(map(_string, self._trace.codelets))
        for task, codelet, thread, start, length in each_row(
            helps["id"], helps["codelet"], *slices
        ):
            yield _slice(names[codelet], "help", _WORKERS, thread, start, length, f'"id":{task}')

    def _tasks(self, slices: _Slices) -> Iterator[str]:
        tasks, names = self._trace.tasks, list(map(_string, self._trace.codelets))
        columns = (tasks[name] for name in ("id", "codelet", "outcome", "priority", "flops"))
        rows = each_row(*columns, _nanoseconds(tasks["submitted"]), *slices)
        unstarted = 0
        for row, (tag, iterations, data) in zip(rows, each_note(self._trace), strict=True):
            task, codelet, outcome, priority, flops, submitted, thread, start, length = row
            if codelet < 0:
                continue
            about = f'"id":{task},"outcome":"{OUTCOMES[outcome]}","priority":{priority}'
            if 0 < flops < math.inf:
                about += f',"flops":{flops!r}'
            if tag is not None:
                about += f',"tag":{_string(labels.tag_name(self._trace, tag))}'
            if iterations:
                about += f',"iteration":{iterations}'
            if data:
                about += f',"data":{_string("; ".join(data))}'
            if thread:
                yield _slice(names[codelet], "task", _WORKERS, thread, start, length, about)
            else:
                unstarted = unstarted or self._thread(_PROGRAM, "never started")
                yield (
                    f'{{"ph":"i","s":"t","name":{names[codelet]},"cat":"task","pid":{_PROGRAM},'
                    f'"tid":{unstarted},"ts":{submitted / 1000},"args":{{{about}}}}}'
                )

    def _arrows(self, slices: _Slices, ran: NDArray[np.bool_]) -> Iterator[str]:
        before, after = _between_slices(self._trace, slices, ran)
        # An arrow belongs to the slice around each of its ends, and a middle is in no other.
        middle = slices.start + slices.length // 2
        forward = middle[before] <= middle[after]
        before, after = before[forward], after[forward]
        ends = (slices.thread[before], middle[before], slices.thread[after], middle[after])
        for number, (source, left, target, arrived) in enumerate(each_row(*ends), start=1):
            common = f'"name":"dependency","cat":"dependency","id":{number},"pid":{_WORKERS}'
            yield f'{{"ph":"s",{common},"tid":{source},"ts":{left / 1000}}}'
            yield f'{{"ph":"f","bp":"e",{common},"tid":{target},"ts":{arrived / 1000}}}'

    def _copies(self, table: Table, kind: str) -> Iterator[str]:
        trace, table = self._trace, table[~np.isnan(table["start"])]
        used, lanes = trace.links_of(table)
        names = [
            trace.link_name(a, b) if a != b else f"{trace.nodes[a].name} {kind}" for a, b in used
        ]

        @cache
        def name(array: int, region: int) -> str:
            known = region in trace.regions
            return _string(labels.region_name(trace, region) if known else array_name(trace, array))

        slices = self._lay_out(_LINKS, names, lanes, table)
        rows = each_row(table["array"], table["region"], table["bytes"], *slices)
        for array, region, size, thread, start, length in rows:
            yield _slice(
                name(array, region), kind, _LINKS, thread, start, length, f'"bytes":{size}'
            )

    def _pauses(self) -> Iterator[str]:
        trace = self._trace
        compiled = [f"compile {trace.codelets[i]}" for i in trace.compilations["codelet"]]
        for kind, table, names in (
            ("wait", trace.waits, ["wait"] * len(trace.waits)),
            ("compilation", trace.compilations, compiled),
        ):
            if len(table):
                slices = self._lay_out(_PROGRAM, [f"{kind}s"], np.zeros(len(table), int), table)
                for name, (thread, start, length) in zip(names, each_row(*slices), strict=True):
                    yield _slice(_string(name), kind, _PROGRAM, thread, start, length, "")

    def _memory(self) -> Iterator[str]:
        table = self._trace.allocations
        for index, node in enumerate(self._trace.nodes):
            here = table["node"] == index
            times, used = _nanoseconds(table["time"][here]), np.cumsum(table["bytes"][here])
            last_of_instant = np.diff(times, append=np.iinfo(np.int64).max) != 0
            common = f'"ph":"C","name":{_string(node.name)},"pid":{_MEMORY},"tid":{_MEMORY}'
            for time, size in each_row(times[last_of_instant], used[last_of_instant]):
                yield f'{{{common},"ts":{time / 1000},"args":{{"bytes":{size}}}}}'

    def _names(self) -> Iterator[str]:
        def note(what: str, group: int, thread: int, name: str) -> Iterator[str]:
            common = f'"ph":"M","pid":{group},"tid":{thread},"ts":0'
            yield f'{{{common},"name":"{what}_name","args":{{"name":{_string(name)}}}}}'
            yield f'{{{common},"name":"{what}_sort_index","args":{{"sort_index":{thread}}}}}'

        groups = {_WORKERS, *(group for group, _ in self._threads)}
        if len(self._trace.allocations):
            groups.add(_MEMORY)
        for group in sorted(groups):
            name = _GROUPS[group] + " (predicted)" * self._trace.predicted
            yield from note("process", group, group, name)
        for thread, (group, name) in enumerate(self._threads, start=len(_GROUPS) + 1):
            yield from note("thread", group, thread, name)


def _between_slices(trace: Trace, slices: _Slices, ran: NDArray[np.bool_]) -> tuple[Rows, Rows]:
    """Return the edges between rows that ran. Any other stands for the last that it waited for."""
    graph = Graph(trace.tasks, trace.edges)
    ends = np.where(ran, slices.start + slices.length, -np.inf)
    before = graph.latest_ancestors(ends, ~ran)[graph.before]
    kept = ran[before] & ran[graph.after]
    return np.divmod(np.unique(before[kept] * len(graph) + graph.after[kept]), max(len(graph), 1))


def _levels(start: Integers, end: Integers) -> Integers:
    """Return for each interval, in order of start, the lowest level that is free for it."""
    levels = np.zeros(len(start), np.int64)
    if (end[:-1] <= start[1:]).all():
        return levels
    free: list[int] = []
    taken: list[tuple[int, int]] = []
    for index, (begins, ends) in enumerate(each_row(start, end)):
        while taken and taken[0][0] <= begins:
            heapq.heappush(free, heapq.heappop(taken)[1])
        levels[index] = level = heapq.heappop(free) if free else len(taken)
        heapq.heappush(taken, (ends, level))
    return levels


def _slice(name: str, kind: str, group: int, thread: int, start: int, ns: int, about: str) -> str:
    return (
        f'{{"ph":"X","name":{name},"cat":"{kind}","pid":{group},"tid":{thread},'
        f'"ts":{start / 1000},"dur":{ns / 1000},"args":{{{about}}}}}'
    )


def _nanoseconds(seconds: NDArray[np.float64]) -> Integers:
    return np.array(np.rint(np.nan_to_num(seconds).clip(-1e9, 1e9) * 1e9), np.int64)


def _string(text: str) -> str:
    # Perfetto 52 leaves \uXXXX as it is, and takes the quote after a last backslash to be escaped.
    quoted = json.dumps(labels.encodable(text), ensure_ascii=False)
    return quoted[:-3] + r'\u005c"' if text.endswith("\\") else quoted
