"""The arguments of a C kernel, as its driver takes them: a pointer to each."""

from __future__ import annotations

from workbench.engine.constants import BUFFER, CONSTANT, DENSE, OFFSET, SCALAR, STRIDE
from workbench.engine.language.primitives import WORD
from workbench.engine.loops.ports import Scratch
from workbench.engine.memory.spans import address_in, offset_in, stride_in
from workbench.engine.records import Task, Template
from workbench.engine.walks import axis_of, region_of, scalars_of, way_of


def point_at_arguments(scratch: Scratch, task: Task) -> Template:
    template, request = Template(way_of(task).template), task.request
    scratch.words.resize(template.arguments.size)
    scratch.pointers.resize(template.arguments.size)
    for index in range(0 if template.graph else template.arguments.size):
        argument, pointer = template.arguments[index], scratch.words.data + index * WORD
        if argument.source == BUFFER:
            # OpenCL's buffers have no addresses, so its kernels add an `OFFSET` themselves.
            copy, box = task.uses[argument.index].copy, region_of(request, argument.index).box
            has_address = task.node.takes_views & DENSE != 0
            scratch.words[index] = address_in(copy, box) if has_address else copy.buffer
        elif argument.source == OFFSET:
            copy, box = task.uses[argument.index].copy, region_of(request, argument.index).box
            scratch.words[index] = offset_in(copy, box) // copy.root.itemsize
        elif argument.source == CONSTANT:
            scratch.words[index] = argument.index
        elif argument.source == STRIDE:
            copy = task.uses[argument.index].copy
            axis = axis_of(region_of(request, argument.index), argument.axis)
            scratch.words[index] = stride_in(copy, axis) // copy.root.itemsize
        else:
            pointer = (
                scalars_of(request) + argument.index * WORD if argument.source == SCALAR else 0
            )
        scratch.pointers[index] = pointer
    return template
