"""What bundles have in common, on the host or on a device."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.basics.boxes import slices
from workbench.codelets.graphs.calls import Call
from workbench.codelets.graphs.groups import Group
from workbench.codelets.graphs.halos import Halo
from workbench.devices.rectangles import rectangles
from workbench.engine import records
from workbench.engine.constants import BUNDLED, HOST, PACKED
from workbench.engine.language.primitives import WORD
from workbench.execution.executor import Executor
from workbench.execution.log.labels import Description
from workbench.execution.tasks.jobs import Job, Label
from workbench.execution.ways import Template

NAME = "captured graph"


class Requests:
    """Some steps as the engine reads them, one each. This keeps none of their handles."""

    def __init__(self, executor: Executor, steps: Sequence[Call | Halo], group: Group) -> None:
        made = {
            step: _request(step, group) if isinstance(step, Call) else _copy(executor, step, group)
            for step in dict.fromkeys(steps)
        }
        self._kept = [*made.values(), *(step.ways for step in made if isinstance(step, Call))]
        self._addresses = np.array([made[step].address for step in steps], np.int64)
        self.address: int = self._addresses.ctypes.data
        words = dict.fromkeys(records.Bundle.FIELDS, 0)
        words.update(steps=self.address, count=len(steps))
        words.update(calls=sum(isinstance(step, Call) for step in steps))
        # The scalars of their bundle.
        self.scalars = struct.pack(f"{len(words)}q", *words.values())


def _copy(executor: Executor, halo: Halo, group: Group) -> records.Request:
    """It has no accesses, so poison neither stops it nor comes of it."""
    words: list[int] = []
    if group.node == HOST:
        source, target = (
            end.store.view(halo.box)
            if end.area in group.at_home
            else end.area.host[slices(halo.box, end.area.box)]
            for end in (halo.source, halo.target)
        )
        plan = rectangles(source, target)
        for a, b in plan.offsets:
            ends = (source.ctypes.data + a, target.ctypes.data + b)
            words += (*ends, plan.source_pitch, plan.target_pitch, plan.width, plan.rows)
    return request(executor, (), struct.pack(f"{len(words)}q", *words))


def _request(call: Call, group: Group) -> records.Request:
    plan, options = call.recipe.plan, call.options
    accesses, strided = list[int](), call.recipe.strided[group.node]
    for access, (region, mode) in enumerate(call.accesses()):
        is_packed = strided >> access & 1 and region.area in group.packed
        accesses += (region.record.address, mode | PACKED * is_packed)
    return request(
        call.executor,
        accesses,
        call.recipe.scalars if group.node == HOST else b"",
        entry=plan.entry.address if plan.entry else 0,
        label=plan.label,
        priority=options.priority,
        flops=options.flops,
        plan=call.ways.address,
        worker=plan.worker,
    )


def request(
    executor: Executor, accesses: Sequence[int], scalars: bytes, **fields: object
) -> records.Request:
    words = struct.unpack(f"{len(scalars) // WORD}q", scalars)
    return records.Request.new(
        *accesses,
        *words,
        engine=executor.engine.state.address,
        accesses=len(accesses) // 2,
        scalars=len(words),
        **fields,
    )


@functools.cache
def _label(kind: str) -> Label:
    variant = Description("numba" if kind == "cpu" else kind, None, kind, "~captured", "")
    return Label(NAME, lambda node, error: "in calls that ran together.", [variant], kind)


def job_maker(
    executor: Executor, group: Group, template: Template | None = None
) -> "functools.partial[Job]":
    """Return what makes the job for each launch of a bundle."""
    label = _label("cpu" if group.node == HOST else executor.devices[group.node - 1].kind)
    known = (number for number, other in enumerate(executor.log.labels) if other is label)
    number = next(known, None)
    uses: Any = zip(*group.accesses.values(), strict=True)
    (regions, modes), node = map(list, uses), group.node
    return functools.partial(
        Job,
        regions,
        modes,
        executor.plans.get({node: None}, None, template and {node: template}, {node: -1}),
        label=executor.log.add_label(label) if number is None else number,
        priority=max(call.options.priority for call in group.calls),
        needs_python=group.node != HOST,
        bundled={region: BUNDLED | PACKED * (region.area in group.packed) for region in regions},
    )
