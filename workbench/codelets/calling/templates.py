"""A C kernel's launch, or a variant's C calls, in the form in which the engine makes them."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from workbench.codelets.calling.arguments import Slot
from workbench.codelets.calling.launchers import CLauncher, Placing
from workbench.codelets.calling.plan import Plan
from workbench.codelets.calling.python_calls import ScriptLauncher
from workbench.codelets.calling.stage_launchers import StageLauncher
from workbench.devices.base import Scratch, SharedMemory
from workbench.devices.ports import Launching, Port
from workbench.devices.verdicts import Verdict
from workbench.engine import records
from workbench.engine.constants import (
    BUFFER,
    CONSTANT,
    OFFSET,
    SCALAR,
    SCRATCH,
    SHARED_MEMORY,
    STRIDE,
    VERDICT,
)
from workbench.engine.language.primitives import WORD
from workbench.execution.ways import Template, new_template

_TEMPLATES_KEPT = 1024


def template_of(plan: Plan, node: int, launcher: object, scalars: bytearray) -> Template | None:
    """Return None if only Python can launch it. Calls that differ only in scalars share one.

    Their scripts may differ, so the address of a script is added to the call's `scalars`.
    """
    port, variant = plan.executor.ports.get(node), plan.variants[node]
    if node in plan.remote_entries:  # A worker knows the variant by the key of its code.
        if variant not in plan.templates:
            code = plan.parcels[variant].code
            plan.templates[variant] = Template(new_template([], function=code.key), code)
        return plan.templates[variant]
    if not port or variant.layouts or variant.prints:
        return None
    key: tuple[Any, ...]
    if isinstance(launcher, CLauncher | StageLauncher):
        steps = launcher.steps if isinstance(launcher, StageLauncher) else [launcher]
        key = (node, *((id(s.kernel), s.geometry, *_arguments(plan, s)) for s in steps))
    elif isinstance(launcher, ScriptLauncher) and _lay_out_script(launcher, port):
        steps, key = [], (node, (SCALAR, len(scalars) // WORD, WORD, 0))
        scalars += struct.pack("q", launcher.kept[1][-1].address)
    else:
        return None
    if key not in plan.templates:
        if len(plan.templates) >= _TEMPLATES_KEPT:
            plan.templates.clear()
        plan.templates[key] = (
            _chain(plan, node, steps) if steps else Template(new_template(key[1:]), None)
        )
    return plan.templates[key]


def _lay_out_script(launcher: ScriptLauncher, port: Port) -> bool:
    try:
        with port.context:
            script = launcher.script()
    except Exception:  # Its task will run it again, and fail as with any other variant.
        return False
    steps = [records.Template(0)]
    for function, sizes, arguments, _ in reversed(script.steps):
        places = [
            (source, launcher.slots[index].access if source == BUFFER else index, *rest)
            for source, index, *rest in arguments
        ]
        steps.append(_record(places, Launching(function, sizes[:3], sizes[3:]), next=steps[-1]))
    launcher.kept = script, steps
    return True


def _arguments(plan: Plan, launcher: CLauncher) -> Iterator[tuple[int, ...]]:
    for at, given in enumerate(launcher.args):
        if isinstance(given, Verdict | Scratch):
            yield VERDICT if isinstance(given, Verdict) else SCRATCH, 0, WORD, 0
        elif isinstance(given, SharedMemory):
            yield SHARED_MEMORY, 0, given.nbytes, 0
        elif isinstance(given, int | Slot):
            yield BUFFER, given.access if isinstance(given, Slot) else given, WORD, 0
        elif isinstance(given, Placing):
            source = OFFSET if given.axis is None else STRIDE
            yield source, given.access, given.dense.itemsize, given.axis or 0
        elif launcher.scalars.get(at) in plan.scalar_words:
            yield SCALAR, plan.scalar_words[launcher.scalars[at]], given.itemsize, 0
        else:
            value = int.from_bytes(given.tobytes().ljust(WORD, b"\0"), "little", signed=True)
            yield CONSTANT, value, given.itemsize, 0


def _chain(plan: Plan, node: int, steps: Sequence[CLauncher]) -> Template:
    port, made = plan.executor.ports[node], [records.Template(0)]
    if any(isinstance(given, Scratch) for step in steps for given in step.args):
        port.provide_scratch()
    for step in reversed(steps):
        arguments, launching = (
            list(_arguments(plan, step)),
            port.describe(step.kernel, step.geometry),
        )
        made.append(_record(arguments, launching, shared=step.geometry.shared, next=made[-1]))
    return Template(made[-1], (made, plan.kernels[node]))


def _record(arguments: Sequence[Any], launching: Launching, **fields: object) -> records.Template:
    return new_template(
        arguments,
        function=launching.function,
        axes=len(launching.grid),
        **dict(zip(("grid_x", "grid_y", "grid_z"), launching.grid, strict=False)),
        **dict(zip(("block_x", "block_y", "block_z"), launching.block, strict=False)),
        **fields,
    )
