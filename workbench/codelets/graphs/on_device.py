"""Launching a group of calls on a device, as one task that has all their data there at once."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from workbench.basics.boxes import Box, byte_offset, extent
from workbench.basics.clock import now
from workbench.codelets.debugging.uses import address
from workbench.codelets.graphs.bundles import Requests, job_maker
from workbench.codelets.graphs.calls import Call
from workbench.codelets.graphs.groups import Group
from workbench.codelets.graphs.rehearsal import Halo
from workbench.data.store import Area, Region
from workbench.devices.base import Buffer, Driver, Ended, Fence, Several, Window
from workbench.devices.rectangles import dense_strides
from workbench.engine import records
from workbench.engine.constants import Lane
from workbench.engine.memory.spans import address_in
from workbench.engine.walks import bundle_of, region_of
from workbench.execution.log.pages import Span
from workbench.execution.tasks.jobs import Launcher
from workbench.execution.tasks.submission import Refusal
from workbench.execution.ways import Template, new_template
from workbench.models.descriptions import EMULATED

if TYPE_CHECKING:
    from workbench.devices.cuda.graphs import Graph, Graphs


class OnDevice:
    def __init__(self, group: Group) -> None:
        self._executor, self.calls, self._node = group.executor, group.calls, group.node
        self._runner = _Runner(group)
        self._make_job = job_maker(group, self._runner.template)

    def launch(self, spans: list[Span], named: object) -> None:
        if self._executor.waiting.may_be_blocked or not self._submit_bundle(spans):
            for call in self.calls:
                call.launch(spans, {})

    def _submit_bundle(self, spans: list[Span]) -> bool:
        job, submitter = self._make_job(), self._executor.submitter
        job.launchers = {self._node: partial(self._runner.run, submitter.name(job))}
        try:
            spans.append((*submitter.submit(job, 0, self._runner.requests.scalars), 1))
        except Refusal:
            return False
        return True


def _launcher(step: Call | Halo, node: int, place: Mapping[Area, int]) -> Launcher:
    """Return what enqueues a step, given all the bundle's buffers."""
    if isinstance(step, Halo):
        return partial(_copy, step, place[step.source.area], place[step.target.area])
    places = [place[region.area] for region, _ in step.accesses()]
    return partial(_launch, step.recipe.launchers[node], places)


def _launch(
    launcher: Launcher, places: list[int], driver: Driver, buffers: Sequence[Buffer]
) -> Fence:
    return launcher(driver, [buffers[place] for place in places])


def _copy(halo: Halo, source: int, target: int, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
    first = _window(halo.source, buffers[source], halo.box)
    second = _window(halo.target, buffers[target], halo.box)
    # Only now is it known whether both are views of one copy of the whole array.
    if address(first) == address(second):
        return Ended(now(), now())
    return driver.copy(first, second, Lane.KERNELS)


def _window(region: Region, buffer: Buffer | Window, box: Box) -> Window:
    dtype, own = region.store.dtype, region.area.box
    is_view = isinstance(buffer, Window)
    strides = dense_strides(region.store.shape if is_view else extent(own), dtype.itemsize)
    buffer, offset = (buffer.buffer, buffer.offset) if is_view else (buffer, 0)
    offset += byte_offset(box, strides) - byte_offset(own, strides)
    return Window(buffer, offset, extent(box), strides, dtype)


class _Runner:
    """Enqueues the calls, once all tasks before them have ended. It keeps none of their handles."""

    def __init__(self, group: Group) -> None:
        self._executor, self._node = group.executor, group.node
        self.requests = Requests(group.steps, group)
        place = {area: index for index, area in enumerate(group.accesses)}
        launchers = {
            step: _launcher(step, group.node, place) for step in dict.fromkeys(group.steps)
        }
        self._steps = [launchers[step] for step in group.steps]
        self._labels = {launchers[call]: call.recipe.plan.label for call in set(group.calls)}
        self._graphs: Graphs | None = None
        self.template: Template | None = None
        if group.kind == "cuda" and self._executor.device_at(group.node).name != EMULATED:
            from workbench.devices.cuda import graphs

            variants = {call.recipe.plan.variants[group.node] for call in group.calls}
            targets = {variant.target for variant in variants}
            in_turn = any(v.target == "cupy" and not v.concurrent for v in variants)
            self._graphs = graphs.Graphs(self._steps, has_python=targets != {"cuda"})
            # If it writes anything, its launches wait for each other, and so can share a template.
            writes = any(mode.writes for _, mode in group.accesses.values())
            if writes and not in_turn and group.node in group.executor.ports:
                self.template = Template(new_template([(0, 0, 0, 0)] * len(place)), None)

    def run(self, token: int, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
        engine, job = self._executor.engine, self._executor.submitter.jobs[token]
        task, fences = records.Task(job.address), list[Fence]()
        bundle = bundle_of(task)
        engine.begin_bundle(task)
        stretches = {} if bundle.careful else self._prepare(task, buffers)
        while (at := bundle.at) < bundle.count:
            if at in stretches and not bundle.careful:
                fences.append(stretches[at].launch(driver))
                bundle.at = at + stretches[at].calls
                continue
            step, cause = self._steps[at], 0
            try:
                fences.append(step(driver, buffers))
            except BaseException as error:
                if step not in self._labels:
                    raise
                cause = self._note_failure(task.serial, self._labels[step], error)
            if cause or bundle.careful or engine.state.abandoning:
                engine.end_call(task, cause)
            else:
                bundle.at = at + 1
        fences = [fence for fence in fences if not isinstance(fence, Ended)]
        return Several(fences) if fences[1:] else fences[0] if fences else Ended(now(), now())

    def _prepare(self, task: records.Task, buffers: Sequence[Buffer]) -> "dict[int, Graph]":
        """Return the CUDA graphs by their first steps. If one has all, Python is needed no more."""
        stretches = self._graphs.for_buffers(buffers) if self._graphs else {}
        if template := self.template:
            template.record.graph = 0
        if template and 0 in stretches and stretches[0].calls == len(self._steps):
            for access, argument in enumerate(template.record.arguments):
                copy, box = task.uses[access].copy, region_of(task.request, access).box
                argument.index, argument.size = address_in(copy, box), copy.nbytes
            template.record.graph = stretches[0].handle
        return stretches

    def _note_failure(self, serial: int, label: int, error: BaseException) -> int:
        log, node = self._executor.log, self._node
        what = log.labels[label].describe_failure(log.nodes[node].name, node, error)
        return self._executor.failures.record_within(serial, what, error)
