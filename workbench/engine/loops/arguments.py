"""The arguments of a C kernel, as its driver takes them: a pointer to each."""

from __future__ import annotations

from workbench.engine.constants import (
    BUFFER,
    CONSTANT,
    DENSE,
    OFFSET,
    SCALAR,
    SCRATCH,
    SHARED_MEMORY,
    STREAM,
    STRIDE,
)
from workbench.engine.language.primitives import WORD
from workbench.engine.loops.ports import Mark, Scratch
from workbench.engine.memory.spans import address_in, offset_in, stride_in
from workbench.engine.records import Argument, Operation, Template
from workbench.engine.walks import axis_of, region_of, scalars_of, way_of


def _word(it: Operation, argument: Argument) -> int:
    task, source = it.task, argument.source
    if source == CONSTANT:
        return argument.index
    if source == SCRATCH:
        return Mark(it.mark).stream.scratch
    if source not in (BUFFER, OFFSET, STRIDE):
        return Mark(it.mark).stream.handle if source == STREAM else it.verdict
    copy, region = task.uses[argument.index].copy, region_of(task.request, argument.index)
    if source == STRIDE:
        return stride_in(copy, axis_of(region, argument.at)) // copy.root.itemsize
    if source == OFFSET:
        return offset_in(copy, region.box) // copy.root.itemsize
    # OpenCL's buffers have no addresses, so its kernels add an `OFFSET` themselves.
    has_address = task.node.takes_views & DENSE != 0
    return address_in(copy, region.box) + argument.at if has_address else copy.buffer


def point_at_arguments(scratch: Scratch, it: Operation, template: Template) -> None:
    scratch.words.resize(template.arguments.size)
    scratch.pointers.resize(template.arguments.size)
    for index in range(template.arguments.size):
        argument = template.arguments[index]
        if argument.source == SCALAR:
            scratch.pointers[index] = scalars_of(it.task.request) + argument.index * WORD
        elif argument.source == SHARED_MEMORY:
            scratch.pointers[index] = 0
        else:
            scratch.words[index] = _word(it, argument)
            scratch.pointers[index] = scratch.words.data + index * WORD


def describe_to_python(scratch: Scratch, it: Operation) -> None:
    """Put in `words` what a launch from Python needs, which would take it long to gather itself.

    That is its task and token, its stream and whether to time it, and the address and size of each
    buffer, if an address says all.
    """
    task, mark, words = it.task, Mark(it.mark), scratch.words
    words.size = 0
    for word in (task.address, task.request.token, mark.stream.handle, int(mark.has_fence)):
        words.append(word)
    is_plain = task.node.takes_views & DENSE != 0 and not way_of(task).strided
    for access in range(task.request.accesses if is_plain and not way_of(task).forms else 0):
        copy = task.uses[access].copy
        words.append(address_in(copy, region_of(task.request, access).box))
        words.append(copy.nbytes)
