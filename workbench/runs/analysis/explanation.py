"""The bottleneck of a run, in words. No sentence uses the words of another cause."""

from typing import Any, Self

import numpy as np

from workbench.basics.grids import format_rate, printable
from workbench.basics.units import format_bytes, format_seconds, plural
from workbench.models.descriptions import FILES
from workbench.modes import Mode
from workbench.runs.analysis.evictions import EvictionTraffic
from workbench.runs.analysis.intervals import covered
from workbench.runs.analysis.losses import Losses
from workbench.runs.analysis.schedule import Schedule
from workbench.runs.analysis.stalls import Cause
from workbench.runs.analysis.summary import Summary
from workbench.traces.trace import Trace

_BOTTLENECKS = {
    "submission": [Cause.PROGRAM],
    "small tasks": [Cause.OVERHEAD],
    "critical path": [Cause.DEPENDENCY, Cause.WAIT],
    "transfers": [Cause.DATA],
    "imbalance": [Cause.QUEUE, Cause.STRAGGLER],
    "compilation": [Cause.COMPILING],
}
# A run is compute-bound if it lost less than this part of its time to any one cause, and to all.
_ONE_LOSS, _ALL_LOSSES = 0.15, 0.3
# Moving data is down to eviction if that caused this part of all the bytes moved.
_THRASH = 1 / 3
_LONG_TASK_SECONDS = 1e-3
# A notebook that worked for this part of a cluster's run is what its data and workers waited for.
_SATURATED = 0.7


class Explanation(str):
    """The text, with `bottleneck` for programs.

    That is "submission", "small tasks", "critical path", "transfers", "eviction", "imbalance" or
    "compilation"; "computation" if the workers were busy, "earlier tasks" if they were busy with
    tasks from before the recording, "paused", and "none" if no task ran.
    """

    bottleneck: str

    def __new__(cls, text: str, bottleneck: str) -> Self:
        explanation = super().__new__(cls, text)
        explanation.bottleneck = bottleneck
        return explanation

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.bottleneck)

    def __repr__(self) -> str:
        return str(self)


def explain(trace: Trace, summary: Summary) -> Explanation:
    tasks = Schedule(trace)
    if not len(tasks):
        return Explanation("No task ran, so there is nothing to explain.", "none")
    if (paused := sum(end - start for start, end in trace.pauses)) > _ONE_LOSS * trace.duration:
        return Explanation(
            f"The runtime was paused for {format_seconds(paused)} of "
            f"{format_seconds(trace.duration)}, which hides any other cause and inflates what a "
            "prediction gains. Record it again without a pause.",
            "paused",
        )
    losses = Losses(trace, tasks)
    lost = {name: float(losses.seconds[causes].sum()) for name, causes in _BOTTLENECKS.items()}
    bottleneck = max(lost, key=lost.__getitem__)
    words = _Words(trace, summary, tasks, losses, lost[bottleneck])
    if (
        lost[bottleneck] <= _ONE_LOSS * losses.span
        and sum(lost.values()) <= _ALL_LOSSES * losses.span
    ):
        bottleneck = "computation"
    elif _dispatching(trace, summary) > _SATURATED * losses.span:
        return Explanation(words.notebook(), "small tasks")
    elif bottleneck == "small tasks" and trace.earlier_tasks_end > lost[bottleneck] / 2:
        bottleneck = "earlier tasks"
    elif bottleneck == "small tasks" and _hides_transfers(trace, summary):
        bottleneck = "transfers"
    elif bottleneck == "transfers" and EvictionTraffic(trace).share > _THRASH:
        bottleneck = "eviction"
    return Explanation(getattr(words, bottleneck.replace(" ", "_"))(), bottleneck)


def _dispatching(trace: Trace, summary: Summary) -> float:
    """Return the seconds that the notebook spent on the tasks and transfers of a cluster."""
    afar = {node.name for node in trace.nodes if node.site}
    tasks = sum(worker.tasks for worker in summary.workers.values() if worker.node in afar)
    moves = sum(link.transfers for ends, link in summary.links.items() if afar.intersection(ends))
    return (tasks + moves) * trace.calibration.costs.dispatch


def _hides_transfers(trace: Trace, summary: Summary) -> bool:
    """StarPU lists none, but its own overhead does not hold up long tasks on several nodes."""
    nodes = {worker.node for worker in summary.workers.values() if worker.tasks}
    is_long = summary.work > _LONG_TASK_SECONDS * summary.tasks
    return trace.from_starpu and not trace.predicted and len(nodes) > 1 and is_long


class _Words:
    """A method for each bottleneck."""

    def __init__(
        self, trace: Trace, summary: Summary, tasks: Schedule, losses: Losses, lost: float
    ) -> None:
        self._trace, self._summary, self._tasks, self._losses = trace, summary, tasks, losses
        self._cost = f"{format_seconds(lost)} of {format_seconds(losses.span)}"
        self._has_choice = np.count_nonzero(losses.shares) > 1
        settled = trace.scheduler in ("dmda", "dmdas") or not self._has_choice
        self._or_scheduler = "" if settled else ', or try `scheduler="dmdas"`'

    def submission(self) -> str:
        calls = self._tasks.submitted
        pace = (calls.max() - calls.min()) / max(len(calls) - 1, 1)
        return (
            f"Submission is too slow, which cost {self._cost}: the workers waited for the program, "
            f"which called a task of {format_seconds(self._losses.durations.mean())} every "
            f"{format_seconds(pace)} on average. Register and slice before the loop, move other "
            "work between the calls or inside `acquire` into a codelet, or use larger tiles."
        )

    def small_tasks(self) -> str:
        count, each = len(self._tasks), self._losses.durations.mean()
        enough = 10 ** max(-3, np.ceil(np.log10(max(2 * each, 1e-9))))
        return (
            f"The tasks are too small: {plural(count, 'task')} took {format_seconds(each)} each on "
            f"average, and the runtime's overhead cost {self._cost}. Use larger tiles, so that a "
            f"task takes about {format_seconds(enough)} or more."
        )

    def notebook(self) -> str:
        summary = self._summary
        spent = min(_dispatching(self._trace, summary), self._losses.span)
        return (
            f"The tasks are too small for this cluster: the notebook spent {format_seconds(spent)} "
            f"of {format_seconds(self._losses.span)} on placing {plural(summary.tasks, 'task')} "
            f"and directing their data, while the workers were {summary.busy_share:.0%} busy. Use "
            "larger tiles, or fewer nodes with more threads each."
        )

    def earlier_tasks(self) -> str:
        return (
            "Tasks from before the recording ran for its first "
            f"{format_seconds(self._trace.earlier_tasks_end)}, which cost {self._cost}. Call "
            "`wb.wait()` before `wb.record()`, or record them too."
        )

    def critical_path(self) -> str:
        summary, tasks, seconds = self._summary, self._tasks, self._losses.seconds
        if seconds[Cause.WAIT] > seconds[Cause.DEPENDENCY]:
            stops = plural(int((self._losses.waits["end"] <= tasks.called.max()).sum()), "time")
            return (
                f"The critical path runs through the program, which stopped {stops} for results "
                f"while workers were idle, and that cost {self._cost}. Call more tasks before each "
                "`wait()` or `read()`, and pass handles in place of arrays and values."
            )
        commutes = (self._trace.accesses["mode"] == Mode.Commute).any()
        if commutes and summary.critical_path < seconds[Cause.DEPENDENCY]:
            return (
                "The critical path runs through tasks that commute, and so take turns on their "
                f"data, which cost {self._cost}. Use `wb.Reduce`, or split that data."
            )
        on_it = np.isin(tasks.id, summary.critical_tasks)
        name = self._codelet(np.bincount(tasks.codelet, on_it * self._losses.durations).argmax())
        late = summary.critical_path < 0.8 * summary.makespan
        other = self._or_scheduler or ", or raise its `priority`" * late
        return (
            f"The critical path left workers idle, which cost {self._cost}: its "
            f"{plural(len(summary.critical_tasks), 'task')} took "
            f"{format_seconds(summary.critical_path)}, where all the work shared evenly would take "
            f"{format_seconds(summary.work_bound)}. Split the data into more tiles that do not "
            f"depend on each other, or speed up {name}{other}."
        )

    def transfers(self) -> str:
        trace, links, changes = self._trace, self._summary.links, self._tasks.conversions
        moving, packing, converting = (
            covered(table["start"], table["end"])
            for table in (trace.transfers, trace.packings, changes)
        )
        start = f"Waiting for transfers cost {self._cost}"
        if trace.from_starpu and not trace.predicted:
            return (
                f"{start}, it seems: ready tasks started late on idle workers of several nodes, "
                "and a StarPU trace does not list what moved. `simulate(machine=...)` shows that."
            )
        if converting > max(moving, packing):
            return (
                f"{start}: data changed its layout {plural(len(changes), 'time')}. Give the "
                "variants that follow each other the same layout."
            )
        if not links or packing > moving:
            copies = trace.packings
            by_node = np.bincount(copies["target"], copies["bytes"], len(trace.nodes))
            if busiest := int(by_node.argmax()):
                return (
                    f"{start}: {format_bytes(by_node[busiest])} were copied between overlapping "
                    f"regions on {printable(trace.nodes[busiest].name)}, where each has a buffer "
                    "of its own. Keep to one tiling, or have a C kernel declare `x_stride0`."
                )
            return (
                f"{start}: {format_bytes(trace.packings['bytes'].sum())} were copied between "
                "arrays and their packed tiles. Keep to one tiling, tile along the first axis "
                "only, or use a `numba` variant that only indexes its tiles."
            )
        (source, target), link = max(links.items(), key=lambda item: item[1].busy)
        if FILES in (source, target):
            return (
                f"{start}: files were being {'read' if source == FILES else 'written'} for "
                f"{format_seconds(link.busy)}. Let tiles follow the chunks, as `tiles()` does, "
                "do all the work on a tile in one pass, or store the data with a quicker codec."
            )
        return (
            f"{start}: {format_bytes(self._summary.bytes_transferred)} moved, and the link from "
            f"{printable(source)} to {printable(target)} was busy for {format_seconds(link.busy)}. "
            "Keep the tasks that share data on one node with `options(on=...)`, read results less "
            f"often, or `prefetch` inputs early{self._or_scheduler}."
        )

    def eviction(self) -> str:
        traffic = EvictionTraffic(self._trace)
        index = int((traffic.fetched_again + traffic.written_back).argmax())
        node, again = self._trace.nodes[index], traffic.fetched_again[index]
        room = "" if node.limit is None else f", limited to {format_bytes(node.limit)},"
        return (
            f"Eviction{' thrash' * bool(again)} cost {self._cost}: {printable(node.name)}{room} "
            f"had {plural(int(traffic.evictions[index]), 'eviction')}, wrote back "
            f"{format_bytes(traffic.written_back[index])} and fetched {format_bytes(again)} again. "
            "Raise `memory_limit`, or order the tasks so that they finish with one tile before the "
            "next, and then call its `wont_use()`."
        )

    def imbalance(self) -> str:
        trace, tasks, losses = self._trace, self._tasks, self._losses
        start = f"Load imbalance cost {self._cost}"
        if losses.seconds[Cause.STRAGGLER] > losses.seconds[Cause.QUEUE]:
            task, usual = losses.straggler, np.quantile(losses.durations, 0.5, method="lower")
            seconds, worker = losses.durations[task], trace.workers[tasks.worker[task]].name
            against = f", against a median of {format_seconds(usual)}" * bool(seconds > 2 * usual)
            return (
                f"{start}: other workers had finished while {printable(worker)} ran a task of "
                f"{self._codelet(tasks.codelet[task])} for {format_seconds(seconds)}{against}. "
                "Split the work into more tasks of an even size, or start the long ones first with "
                f"`priority`{self._or_scheduler}."
            )
        useful = [worker.name for worker in trace.workers if losses.shares[worker.node] > 0]
        loads = sorted((self._summary.workers[name].busy, printable(name)) for name in useful)
        (least, idlest), (most, busiest) = loads[0], loads[-1]
        if any(recipe.on for recipe in trace.recipes):
            advice = "Bind fewer tasks with `on=`"
        elif trace.predicted and not self._has_choice:
            advice = "Leave the workers to the scheduler"
        elif self._has_choice:
            advice = "Give each codelet a variant for every device"
        else:  # The workers of one node share a queue, so the idle ones had no core.
            advice = "Keep other programs off the cores"
        return (
            f"{start}: ready tasks queued for one worker while others were idle, and {busiest} "
            f"worked for {format_seconds(most)} but {idlest} for {format_seconds(least)}. "
            f"{advice}, or use more tiles{self._or_scheduler}."
        )

    def compilation(self) -> str:
        calls, stalls = self._trace.compilations, self._losses.stalls
        cold, count = (stalls.cause == Cause.COMPILING) * stalls.seconds, len(self._trace.codelets)
        spent = np.bincount(self._tasks.codelet, cold, count)
        spent += np.bincount(calls["codelet"], calls["end"] - calls["start"], count)
        return (
            f"Compilation cost {self._cost}, and the first use of {self._codelet(spent.argmax())} "
            "took the longest. It happens once, so record the run again, or first call each "
            "codelet on data of the same types and shapes."
        )

    def computation(self) -> str:
        summary, losses = self._summary, self._losses
        name, codelet = max(summary.codelets.items(), key=lambda item: item[1].busy)
        busy = 1 - losses.seconds.sum() / losses.span if losses.span else 1
        total = sum(codelet.busy for codelet in summary.codelets.values())
        rate = f" at {format_rate(codelet.gflops)} GFLOP/s a worker" if codelet.gflops else ""
        return (
            f"The run is compute-bound: the workers that suit it were busy for {busy:.0%} of "
            f"{format_seconds(losses.span)}, and `{printable(name)}` took "
            f"{codelet.busy / total if total else 1:.0%} of their time{rate}. Speed up that "
            "codelet, or see with `simulate(machine=...)` what more workers would give."
        )

    def _codelet(self, index: Any) -> str:
        return f"`{printable(self._trace.codelets[index])}`"
