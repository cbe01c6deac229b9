"""A C kernel's launch, in the form in which the engine makes it with no Python."""

from collections.abc import Iterator
from typing import Any, cast

from workbench.codelets.c.variant import CVariant
from workbench.codelets.calling.arguments import Slot
from workbench.codelets.calling.launchers import CLauncher, Placing
from workbench.codelets.calling.plan import Plan
from workbench.devices.base import SharedMemory
from workbench.devices.launch_limits import Geometry
from workbench.engine.constants import BUFFER, CONSTANT, OFFSET, SCALAR, SHARED_MEMORY, STRIDE
from workbench.engine.language.primitives import WORD
from workbench.execution.ways import Template, new_template

_TEMPLATES_KEPT = 1024


def template_of(plan: Plan, node: int, launcher: object) -> Template | None:
    """Return None if only Python can launch it. Calls that differ only in scalars share one."""
    if node not in plan.executor.ports or not isinstance(launcher, CLauncher):
        return None
    variant = cast(CVariant, plan.variants[node])
    if variant.layouts or variant.prints or variant.verdict:
        return None
    key: tuple[Any, ...] = (node, launcher.geometry, *_arguments(plan, variant, launcher))
    if key not in plan.templates:
        if len(plan.templates) >= _TEMPLATES_KEPT:
            plan.templates.clear()
        plan.templates[key] = _make(plan, *key)
    return plan.templates[key]


def _arguments(plan: Plan, variant: CVariant, launcher: CLauncher) -> Iterator[tuple[int, ...]]:
    for c, given in zip([*variant.kernel.parameters, *variant.shifted], launcher.args, strict=True):
        if isinstance(given, SharedMemory):
            yield SHARED_MEMORY, 0, launcher.geometry.shared, 0
        elif isinstance(given, int | Slot):
            yield BUFFER, given.access if isinstance(given, Slot) else given, WORD, 0
        elif isinstance(given, Placing):
            source = OFFSET if given.axis is None else STRIDE
            yield source, given.access, given.dense.itemsize, given.axis or 0
        elif (word := plan.scalar_words.get((c.name, given.dtype))) is not None:
            yield SCALAR, word, given.itemsize, 0
        else:
            value = int.from_bytes(given.tobytes().ljust(WORD, b"\0"), "little", signed=True)
            yield CONSTANT, value, given.itemsize, 0


def _make(plan: Plan, node: int, geometry: Geometry, *arguments: Any) -> Template:
    launching = plan.executor.ports[node].describe(plan.kernels[node], geometry)
    record = new_template(
        arguments,
        function=launching.function,
        axes=len(launching.grid),
        shared=geometry.shared,
        **dict(zip(("grid_x", "grid_y", "grid_z"), launching.grid, strict=False)),
        **dict(zip(("block_x", "block_y", "block_z"), launching.block, strict=False)),
    )
    return Template(record, plan.kernels[node])
