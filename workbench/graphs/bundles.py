"""What bundles have in common, on the host or on a device."""

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.model import HOST
from workbench.dispatch.executor import Executor
from workbench.dispatch.jobs import Job, Label
from workbench.drivers.rectangles import rectangles
from workbench.engine import records
from workbench.graphs.calls import Call
from workbench.graphs.groups import Group
from workbench.graphs.halos import Halo

NAME = "captured graph"


class Requests:
    """Some steps as the engine reads them, one each. This keeps none of their handles."""

    def __init__(self, executor: Executor, steps: Sequence[Call | Halo], node: int) -> None:
        made = {
            step: _request(step, node) if isinstance(step, Call) else _copying(executor, step, node)
            for step in dict.fromkeys(steps)
        }
        self._records = list(made.values())
        self._addresses = np.array([made[step].address for step in steps], np.int64)
        self.address: int = self._addresses.ctypes.data
        words = dict.fromkeys(records.Bundle.FIELDS, 0)
        words.update(steps=self.address, count=len(steps))
        words.update(calls=sum(isinstance(step, Call) for step in steps))
        # The scalars of their bundle.
        self.scalars = struct.pack(f"{len(words)}q", *words.values())


def _copying(executor: Executor, halo: Halo, node: int) -> records.Request:
    """It has no accesses, so poison neither stops it nor comes of it."""
    words: list[int] = []
    if node == HOST:
        source, target = halo.windows(halo.source.record.data, halo.target.record.data)
        plan = rectangles(source, target)
        for a, b in plan.offsets:
            ends = (source.buffer + source.offset + a, target.buffer + target.offset + b)
            words += (*ends, plan.source_pitch, plan.target_pitch, plan.width, plan.rows)
    return request(executor, (), struct.pack(f"{len(words)}q", *words))


def _request(call: Call, node: int) -> records.Request:
    plan, options = call.recipe.plan, call.options
    return request(
        call.executor,
        [word for region, mode in call.accesses() for word in (region.record.address, mode)],
        call.recipe.scalars if node == HOST else b"",
        entry=plan.entry.address if plan.entry else 0,
        label=plan.label,
        priority=options.priority,
        flops=struct.unpack("q", struct.pack("d", options.flops))[0],
        worker=plan.worker,
    )


def request(
    executor: Executor, accesses: Sequence[int], scalars: bytes, **fields: int
) -> records.Request:
    """Return a request for the direct path."""
    words = struct.unpack(f"{len(scalars) // records.WORD}q", scalars)
    return records.Request.new(
        *accesses,
        *words,
        engine=executor.engine.state.address,
        host_only=1,
        accesses=len(accesses) // 2,
        scalars=len(words),
        **fields,
    )


@dataclass
class _Variant:
    """What a run says of a bundle's code."""

    kind: str
    target: str
    label: str | None = None
    key: str = "~captured"
    source: str = ""


@functools.cache
def _label(kind: str) -> Label:
    variant = _Variant(kind, "numba" if kind == "cpu" else kind)
    return Label(NAME, lambda node, error: "in calls that ran together.", [variant], kind)


def job_maker(executor: Executor, group: Group) -> "functools.partial[Job]":
    """Return what makes the job for each launch of a bundle."""
    label = _label("cpu" if group.node == HOST else executor.devices[group.node - 1].kind)
    known = (number for number, other in enumerate(executor.log.labels) if other is label)
    number = next(known, None)
    uses: Any = zip(*group.accesses.values(), strict=True)
    regions, modes = map(list, uses)
    return functools.partial(
        Job,
        regions,
        modes,
        {group.node: None},
        label=executor.log.add_label(label) if number is None else number,
        priority=max(call.options.priority for call in group.calls),
        bundled=records.BUNDLED,
    )
