"""The displays of tasks, runtimes and data. They only look: none waits for a task or moves data."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from workbench.analysis.holders import ABSENT, ARRIVING
from workbench.boxes import Box, overlap
from workbench.clock import now
from workbench.core.policies import name_of
from workbench.data.store import Store
from workbench.displays import cards
from workbench.engine import records
from workbench.runs.descriptions import NodeInfo
from workbench.runs.trace import Outcome
from workbench.units import format_bytes, format_seconds, plural

if TYPE_CHECKING:
    from workbench.dispatch.executor import Executor
    from workbench.dispatch.statistics import Statistics
    from workbench.dispatch.task import Task

_NODES_NAMED = 12


def task_card(task: Task) -> str:
    row, status = task._page.rows[task._index].copy(), Outcome(task._status())
    tag, iteration = task._page.marks.get(task._index, (None, None))
    started = row["worker"] >= 0 and row["start"] > 0 and status != Outcome.PENDING
    waited = ran = ""
    if started or status == Outcome.PENDING:
        waited = _between(row["submitted"], row["start"] if started else 0)
    if started:
        ran = _between(row["start"], row["end"] if status >= Outcome.DONE else 0)
    facts = [
        ("Waited", waited),
        ("Ran", ran),
        ("Priority", f"{row['priority']:,}" if row["priority"] else ""),
        ("Tag", "" if tag is None else str(tag)),
        ("Iteration", "" if iteration is None else f"{iteration:,}"),
    ]
    cause = int(row["cause"]) or records.WITHDRAWN
    return cards.card(
        "Task",
        task._name(),
        status.name.lower() + (f" on {task.worker}" if task.worker else ""),
        cards.facts(facts),
        cards.failure(task._executor.failures.peek(cause) if status > Outcome.DONE else ""),
    )


def _between(start: int, end: int) -> str:
    return format_seconds(max((end or now()) - start, 0) * 1e-9) + ("" if end else " so far")


def runtime_card(executor: Executor, totals: Statistics) -> str:
    state = executor.engine.state
    pending = sum(
        int(((rows["status"] < records.DONE) & (rows["label"] >= 0)).sum())
        for rows in executor.log.kept_rows()
    )
    counts = {"unfinished": pending, "failed": executor.failures.count}
    tasks = [f"{totals.tasks:,} ran", *(f"{n:,} {name}" for name, n in counts.items() if n)]
    moved = f"{totals.transfers:,} · {format_bytes(totals.bytes_transferred)}"
    alike: dict[str, list[NodeInfo]] = {}
    for info in executor.log.nodes:
        if info.name not in totals.nodes:  # It has joined just now.
            continue
        is_named = len(totals.nodes) <= _NODES_NAMED
        group = info.make + " gone" * bool(totals.nodes[info.name].gone)
        alike.setdefault(info.name if is_named else group, []).append(info)
    nodes = [["Node", "Hardware", "Workers", "Tasks", "Busy", "Memory"]]
    nodes += [_row_of(infos, totals) for infos in alike.values()]
    facts = [
        ("Tasks", " · ".join(tasks)),
        ("Transfers", moved if totals.transfers else ""),
        ("Evictions", f"{totals.evictions:,}" if totals.evictions else ""),
    ]
    active = "paused" if state.paused else "busy" if pending else "idle"
    return cards.card(
        "Runtime",
        "closed" if executor.closing else active,
        f"{plural(len(totals.workers), 'worker')} · {name_of(executor.policy)}",
        cards.facts(facts),
        cards.table(nodes),
        cards.notices(executor.machine.notices()),
    )


def _row_of(nodes: list[NodeInfo], totals: Statistics) -> list[str]:
    """Sum up nodes of one make."""
    first, names = nodes[0], {node.name for node in nodes}
    own = [worker for worker in totals.workers.values() if worker.node in names]
    room = sum(n.limit if n.kind != "cpu" and n.limit else n.capacity for n in nodes)
    used = format_bytes(sum(totals.nodes[name].bytes_used for name in names))
    memory = f"{used} of {format_bytes(room)}" if room else used
    return [
        f"{len(nodes)} × {first.kind}" if nodes[1:] else first.name,
        *(first.hardware, f"{len(own)}", f"{sum(worker.tasks for worker in own):,}"),
        format_seconds(sum(worker.busy_seconds for worker in own)),
        "gone" if totals.nodes[first.name].gone else memory,
    ]


def condition(executor: Executor, store: Store, box: Box) -> tuple[cards.Facts, str]:
    """Return where some data is and which tasks await it, and the failure that poisoned it."""
    pieces = store.pieces_in(box)
    poison = next((piece.poison for piece in pieces if piece.poison), 0)
    failure = executor.failures.peek(poison) if poison else ""
    if store.given_back.is_set:
        return [("State", "given back" + ", poisoned" * bool(poison))], failure
    writers, readers = _pending_users(executor, store, box)
    written = [bool(piece.written) for piece in pieces]
    state = "ready" if all(written) else "partly written" if any(written) else "not written yet"
    if any(piece.reducing for piece in pieces):
        state = "a reduction, merged when it is next used"
    facts = [
        ("State", "poisoned" if poison else "pending" if writers else state),
        ("Written by", plural(writers, "unfinished task") if writers else ""),
        ("Read by", plural(readers, "unfinished task") if readers else ""),
        ("Valid on", "" if poison else _places(executor, store, box)),
    ]
    return facts, failure


def _pending_users(executor: Executor, store: Store, box: Box) -> tuple[int, int]:
    """Count the unfinished tasks that write any of `box`, and those that only read it."""
    regions = [region for region, own in dict(store.boxes).items() if overlap(own, box)]
    writers = users = 0
    for page in executor.log.unfinished_pages():
        notes = page.notes[: page.record.notes_size]
        is_access = notes % 2**records.NOTE_ROW_SHIFT > 0
        notes = notes[is_access & np.isin(notes >> records.NOTE_VALUE_SHIFT, regions)]
        index = (notes >> records.NOTE_ROW_SHIFT) % records.PAGE_ROWS
        waits = (page.rows["status"][index] < records.DONE) & (page.rows["label"][index] >= 0)
        users += len(np.unique(index[waits]))
        writers += len(np.unique(index[waits & (notes & records.WRITES > 0)]))
    return writers, users - writers


def _places(executor: Executor, store: Store, box: Box) -> str:
    from workbench.dispatch.tiles import tiles_now  # It imports the executor, which imports this.

    held, total = Counter[int](), _common(box, box)
    for piece, states in tiles_now(executor).get(store.id, ()):
        for node, state in enumerate(states):
            held[node] += _common(piece, box) * (state not in (ABSENT, ARRIVING))
    return ", ".join(
        executor.log.nodes[node].name
        + ("" if count == total else f" ({min(max(count / total, 0.01), 0.99):.0%})")
        for node, count in held.items()
        if count
    )


def _common(first: Box, second: Box) -> int:
    """Count the elements that two boxes share."""
    elements = 1
    for (a, b), (c, d) in zip(first, second, strict=True):
        elements *= max(min(b, d) - max(a, c), 0)
    return elements
