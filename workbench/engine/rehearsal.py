"""Applying the rules of order and of coherence to requests that are not to run.

A captured graph works out both once, for all its launches. The engine and the regions are made for
the purpose, so there is nothing to lock. What is found is left in the journal, as bare words.
"""

from __future__ import annotations

from workbench.engine.constants import READS, WRITES
from workbench.engine.language.entries import entry
from workbench.engine.language.primitives import load
from workbench.engine.language.records import create
from workbench.engine.mail import note_box
from workbench.engine.memory.coherence import make_valid
from workbench.engine.memory.copies import add_copy
from workbench.engine.memory.holders import plan_fill, plan_write
from workbench.engine.memory.operations import take
from workbench.engine.records import Batch, Copy, Engine, Form, Operation, Region, Request, Task
from workbench.engine.scheduling.landing import recycle
from workbench.engine.tasks.admission import use_piece
from workbench.engine.walks import mode_of, pieces, region_of


@entry
def find_edges(engine: Engine, batch: Batch) -> None:
    """Note the indices of each two requests of which the second directly follows the first."""
    for at in range(batch.count):
        task, request = create(Task, 0), Request(load(batch.requests, at))
        task.request, task.serial = request, at + 1
        engine.tasks.append(task)
        for access in range(request.accesses):
            for piece in pieces(region_of(request, access).runs):
                use_piece(engine, task, mode_of(request, access), piece)
    for task in engine.tasks:
        for edge in task.successors:
            engine.journal.append(task.serial - 1)
            engine.journal.append(edge.task.serial - 1)


@entry
def add_valid_copy(engine: Engine, region: Region) -> None:
    copy = add_copy(engine, region, engine.host, Form(0), Copy(0))
    for piece in pieces(region.runs):
        plan_fill(piece, copy, Operation(0))
    engine.journal.size = 0


@entry
def find_transfers(engine: Engine, batch: Batch) -> None:
    """Note for each request how many words follow: both regions and the box of each transfer."""
    journal = engine.journal
    for at in range(batch.count):
        request, head = Request(load(batch.requests, at)), journal.size
        journal.append(0)
        for access in range(request.accesses):
            region = region_of(request, access)
            if mode_of(request, access) & READS:
                make_valid(engine, region, region.copies)
            while engine.for_python.first:
                it = take(engine.for_python)
                journal.append(it.source.region.id)
                journal.append(region.id)
                note_box(engine, region.root, it.box.data)
                recycle(engine, it)
        journal[head] = journal.size - head - 1
        for access in range(request.accesses):
            region = region_of(request, access)
            if mode_of(request, access) & WRITES:
                for piece in pieces(region.runs):
                    plan_write(piece, region.copies, Operation(0))
