"""Launching a group of calls on a device, as one task that has all their data there at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from workbench.clock import now
from workbench.dispatch.executor import Executor
from workbench.dispatch.jobs import Launcher
from workbench.dispatch.submission import Refusal
from workbench.drivers.base import Buffer, Driver, Ended, Fence, Several
from workbench.engine import records
from workbench.graphs.bundles import Requests, job_maker
from workbench.graphs.calls import Span
from workbench.graphs.groups import Group


class OnDevice:
    def __init__(self, executor: Executor, group: Group) -> None:
        self._executor, self._calls, self._node = executor, group.calls, group.node
        self._make_job, self._runner = job_maker(executor, group), _Runner(executor, group)

    def launch(self, spans: list[Span], *, may_bundle: bool) -> None:
        if not (may_bundle and self._submit_bundle(spans)):
            spans += [call.submit({}) for call in self._calls]

    def _submit_bundle(self, spans: list[Span]) -> bool:
        job, submitter = self._make_job(), self._executor.submitter
        job.launchers = {self._node: partial(self._runner.run, submitter.keep(job))}
        try:
            spans.append((*submitter.submit(job, 0, self._runner.requests.scalars), 1))
        except Refusal:
            return False
        return True


@dataclass(frozen=True, eq=False, slots=True)
class _Kernel:
    """A call's launcher, and where its buffers are among the bundle's."""

    launcher: Launcher
    places: tuple[int, ...]
    label: int

    def __call__(self, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
        return self.launcher(driver, [buffers[place] for place in self.places])


class _Stretch(Protocol):
    """Consecutive calls that the driver enqueues at once."""

    calls: int

    def launch(self, driver: Driver) -> Fence: ...


class _Runner:
    """Enqueues the calls, once all tasks before them have ended. It keeps none of their handles."""

    def __init__(self, executor: Executor, group: Group) -> None:
        self._executor, self._node = executor, group.node
        self.requests = Requests(group.calls, group.node)
        place = {area: index for index, area in enumerate(group.accesses)}
        kernels = {
            call: _Kernel(
                call.recipe.launchers[group.node],
                tuple(place[region.area] for region, _ in call.accesses()),
                call.recipe.plan.label,
            )
            for call in dict.fromkeys(group.calls)
        }
        self._kernels = [kernels[call] for call in group.calls]
        # Gives the stretches for some buffers, by their first calls.
        self._stretches: Callable[[Sequence[Buffer]], Mapping[int, _Stretch]] = lambda buffers: {}
        if executor.devices[group.node - 1].kind == "cuda":
            from workbench.drivers.cuda_graphs import Graphs

            targets = {call.recipe.plan.variants[group.node].target for call in kernels}
            self._stretches = Graphs(self._kernels, has_python=targets != {"cuda"}).for_buffers

    def run(self, token: int, driver: Driver, buffers: Sequence[Buffer]) -> Fence:
        engine, job = self._executor.engine, self._executor.submitter.jobs[token]
        bundle, fences = records.bundle_in(job.address), list[Fence]()
        assert bundle is not None
        engine.begin_bundle(job.address)
        stretches = {} if bundle.careful else self._stretches(buffers)
        while (at := bundle.at) < bundle.count:
            if at in stretches and not bundle.careful:
                fences.append(stretches[at].launch(driver))
                bundle.at = at + stretches[at].calls
                continue
            cause = 0
            try:
                fences.append(self._kernels[at](driver, buffers))
            except BaseException as error:
                cause = self._note_failure(job.serial(), self._kernels[at], error)
            if cause or bundle.careful or engine.state.abandoning:
                engine.end_call(job.address, cause)
            else:
                bundle.at = at + 1
        fences = [fence for fence in fences if not isinstance(fence, Ended)]
        return Several(fences) if fences[1:] else fences[0] if fences else Ended(now(), now())

    def _note_failure(self, serial: int, kernel: _Kernel, error: BaseException) -> int:
        log, node = self._executor.log, self._node
        what = log.labels[kernel.label].describe_failure(log.nodes[node].name, node, error)
        return self._executor.failures.record_within(serial, what, error)
