"""Launching the kernels of a translated variant, one after another in one task."""

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from workbench.codelets.calling.arguments import Arguments
from workbench.codelets.calling.launchers import CLauncher, Placing, launch_nothing
from workbench.codelets.launch import Sizes
from workbench.codelets.parallel.device.c_code import Input
from workbench.codelets.parallel.device.lanes import LANES
from workbench.codelets.parallel.translated import Built, Translated
from workbench.devices.base import Buffer, Driver, Fence, Scratch, Several
from workbench.devices.launch_limits import Geometry
from workbench.devices.remote.code import Code, Runner
from workbench.devices.remote.device import RemoteDevice
from workbench.devices.verdicts import Verdict
from workbench.execution.tasks.jobs import Launcher


@dataclass(slots=True)
class StageLauncher:
    steps: Sequence[CLauncher]
    verdict: Verdict

    def __call__(self, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
        *earlier, last = [step(driver, buffers) for step in self.steps]
        # A failure must not end the task while a later kernel runs.
        return Several([last, *earlier]) if earlier else last

    def judge(self, number: int) -> None:
        self.verdict.judge(number)


def stage_launcher(arguments: Arguments, node: int, variant: Translated, block: Sizes) -> Launcher:
    """With no `block`, each kernel gets its own default."""
    plan = arguments.plan
    device, built = plan.executor.device_at(node), plan.kernels[node]
    stages = variant.stages_for(device)
    intervals = stages.program.ranges.evaluate(variant.origin.inputs(plan.usage, arguments.values))
    launchers = {}
    for stage, each in built.items():
        limits = device.launch_limits(each.kernel)
        if geometry := stage.geometry(intervals, limits.threads):
            if block and stage.loop and not stage.shared:
                geometry = _in_blocks(geometry, block, variant.sources(stages)[stage][0])
            plan.check_launch(node, geometry, limits)
            args = [_argument(given, arguments, variant) for given in each.inputs]
            scalars = {at: i.key for at, i in enumerate(each.inputs) if i.what == "scalar"}
            launchers[stage] = CLauncher(each.kernel, args, geometry, {}, scalars)
    steps = [
        _counted(launchers[stage], built[stage], counters)
        for stage, counters in stages.schedule(intervals)
        if stage in launchers
    ]
    if not steps:
        return launch_nothing
    if not isinstance(device, RemoteDevice):
        return StageLauncher(steps, variant.verdict)
    # They go as one operation, so that no other task's kernels come between them.
    kernels = [each.kernel for each in built.values()]
    numbered = [replace(step, kernel=kernels.index(step.kernel)) for step in steps]
    code = Code.of(partial(_build, [kernel.pickled for kernel in kernels]))
    return partial(_send, code, pickle.dumps(StageLauncher(numbered, variant.verdict)))


def _in_blocks(usual: Geometry, block: Sizes, source: str) -> Geometry:
    """The loops of one function may have more axes than the block, or fewer."""
    last = len(usual.threads) - 1
    block = (*(*block, 1, 1)[:last], math.prod(block[last:]))
    if block[0] % LANES and "__shfl" in source:
        raise ValueError(
            f"block={block} splits the warps in which this kernel combines values. Make it a "
            f"multiple of {LANES} along x."
        )
    return Geometry(usual.threads, block)


def _counted(launcher: CLauncher, built: Built, counters: Sequence[int]) -> CLauncher:
    if not counters:
        return launcher
    pairs = zip(built.inputs, launcher.args, strict=True)
    args = [i.dtype.type(counters[i.key]) if i.what == "counter" else arg for i, arg in pairs]
    return replace(launcher, args=args)


def _argument(given: Input, arguments: Arguments, variant: Translated) -> Any:
    what, key, axis, dtype = given
    if what == "scalar":
        return arguments.scalar(*key).astype(dtype)
    if what in ("counter", "scratch", "verdict"):
        return variant.verdict if what == "verdict" else Scratch()
    slots: Any = arguments.slots(key[0], variant)
    access, part, _, shape = slot = slots[key[1]] if key[1] else slots
    if what in ("array", "shape"):
        return dtype.type(shape[axis]) if what == "shape" else access if part is None else slot
    dense = dtype.type(np.prod(shape[axis + 1 :]) if what == "stride" else 0)
    if key[1] or part is not None:
        return dense
    return Placing(access, axis if what == "stride" else None, dense)


def _send(code: Code, launcher: bytes, driver: Any, buffers: Sequence[Buffer]) -> Fence:
    fence: Fence = driver.run(code, launcher, buffers)
    return fence


def _build(kernels: Sequence[bytes], device: object) -> Runner:
    return partial(_run, [pickle.loads(each)(device) for each in kernels])


class _Relaying:
    """Stands for a worker's driver, and launches the kernels that were built there by number."""

    def __init__(self, runners: Sequence[Runner], driver: Driver) -> None:
        self.launch = lambda number, args, geometry: runners[number](driver, geometry, args)


def _run(runners: Sequence[Runner], driver: Driver, launcher: bytes, buffers: Any) -> Any:
    return pickle.loads(launcher)(_Relaying(runners, driver), buffers)
