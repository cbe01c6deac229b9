"""Carrying out the engine's operations in Python, and what to make of their failures."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.basics.boxes import volume
from workbench.basics.clock import now
from workbench.basics.units import format_bytes
from workbench.data.store import Store
from workbench.devices.base import Buffer, Device, Driver, Ended, Fence, Several
from workbench.devices.faults import fault_of
from workbench.devices.prints import diversion
from workbench.engine.binding import native
from workbench.engine.constants import HOST, Action, Lane
from workbench.engine.entries import serving
from workbench.engine.language.primitives import load_c_int
from workbench.engine.loops.feeding import is_skipped
from workbench.engine.records import Operation
from workbench.errors import NodeLostError
from workbench.execution.engines import Engine
from workbench.execution.loops.backups import Backups
from workbench.execution.loops.buffers import Buffers, box_at
from workbench.execution.loops.movers import Movers
from workbench.execution.tasks.errors import Errors
from workbench.execution.tasks.jobs import Job
from workbench.execution.topology import Topology
from workbench.execution.ways import Plans

# The faults that a task of any runtime has answered for. A device outlives its runtimes.
_answered: set[Device] = set()


class Operations:
    def __init__(
        self,
        engine: Engine,
        machine: Topology,
        drivers: Mapping[int, Driver],
        plans: Plans,
        jobs: Mapping[int, Job],
        stores: Mapping[int, Store],
        buffers: Buffers,
        backups: Backups,
        errors: Errors,
        on_lost: Callable[[NodeLostError], None],
    ) -> None:
        self._engine, self._machine, self._drivers, self._plans = engine, machine, drivers, plans
        self._jobs, self._stores, self._buffers, self.backups = jobs, stores, buffers, backups
        self._errors, self._on_lost = errors, on_lost
        self._movers, self._report = (
            Movers(drivers, stores, buffers),
            engine.bind(serving.report_failure),
        )
        self._complete, self.in_form = engine.bind(serving.complete), buffers.in_form
        self.printing: set[Operation] = set()

    def do_chore(self, it: Operation) -> None:
        """Make or free a buffer."""
        if it.action == Action.FREE:
            self._buffers.free(it.node.index, it.buffer)
            return
        try:
            it.buffer = self._buffers.allocate(it.target, it.nbytes)
        except NodeLostError as error:
            self.fail(it, error, was_enqueued=False)
        except Exception as error:
            refusal = MemoryError(
                f"{self._machine.nodes[it.node.index].name} has no room for "
                f"{format_bytes(it.target.nbytes)} of {self._stores[it.target.root.id].name!r}, "
                f"even with all other data evicted ({error}). Stop what else uses the device, use "
                "smaller tiles, or run on another device."
            )
            self.fail(it, refusal, was_enqueued=False)

    def enqueue(self, it: Operation, lane: Lane) -> Fence | None:
        """Return None if it has failed."""
        try:
            if it.action == Action.TRANSFER:
                return self._movers.move(it, lane)
            if it.action == Action.CONVERT:
                return self._convert(it)
            if it.action == Action.KEEP:
                return self.backups.keep(it)
            if self._engine.state.dry:
                return Ended(now(), now())
            token = it.task.request.token
            fence = self.launch(it, it.node.index, it.task.address, token)
            return self._with_backup(it, self._jobs[token], fence) if it.backs_up else fence
        except BaseException as error:
            self.fail(it, error, was_enqueued=False)
            return None

    def launch(
        self, it: Operation, node: int, task: int, token: int, buffers: Sequence[Buffer] = ()
    ) -> Fence:
        """The other arguments are the operation's own, which are slow to read from it."""
        job = self._jobs[token]
        job.address = task
        if not buffers:
            job.take_private_copies(it.task)
            buffers = self._buffers.of_task(it.task, job.regions)
        launcher = job.launchers[job.ways.origins.get(node, node)]
        if job.prints:
            self.printing.add(it)
            diversion.begin()
        return job.run(launcher, self._drivers[node], buffers)

    def judge(self, it: Operation) -> None:
        """Raise the error that a kernel which the engine launched has asked for, if it has."""
        if it.verdict and (number := load_c_int(it.verdict)):
            launcher: Any = self._jobs[it.task.request.token].launchers[it.node.index]
            launcher.judge(number)

    def _with_backup(self, it: Operation, job: Job, kernel: Fence) -> Fence:
        results, fences, node = {}, [kernel], it.node.index
        for use, region, mode in zip(it.task.uses, job.regions, job.modes, strict=True):
            copy, box = use.copy, region.area.box
            if mode.writes and volume(box):
                results[copy.twin or copy, box] = copy
        for (usual, _), copy in results.items():
            if copy.form:
                if follow := getattr(self._drivers[node], "follow", None):
                    follow(
                        Lane.KERNELS, [each for each in fences if not isinstance(each, Ended)], 0
                    )
                both = [self._buffers.on_device(each, copy.box) for each in (usual, copy)]
                unpack = self._plans.forms[copy.form.id].converters[node][1]
                fences.append(unpack.launcher(self._drivers[node], both))
        return self.backups.after(Several(fences) if fences[1:] else kernel, it.entry, [*results])

    def _convert(self, it: Operation) -> Fence:
        usual, other = (it.target, it.source) if it.source.form else (it.source, it.target)
        converter = self._plans.forms[other.form.id].converters[it.node.index][other == it.source]
        if it.node.index == HOST:
            array, began = self._buffers.on_host(usual, box_at(other.box, other.root.ndim)), now()
            converter.launcher(None, [array, self.in_form(other)])
            return Ended(began, now())
        both = [self._buffers.on_device(copy, other.box) for copy in (usual, other)]
        fence: Fence = converter.launcher(self._drivers[it.node.index], both)
        return fence

    def convert_on_host(self, it: Operation, worker: int) -> None:
        fence = None if native(is_skipped)(it) else self.enqueue(it, Lane.KERNELS)
        self._complete(it, *((fence and fence.poll()) or (0, 0)), worker)

    def note_end(self, it: Operation) -> None:
        if self.printing and it in self.printing:
            self.printing.remove(it)
            with contextlib.suppress(Exception):  # A dead device has nothing more to say.
                self._drivers[it.node.index].flush_prints()
            diversion.end()

    def fail(self, it: Operation, error: BaseException, *, was_enqueued: bool) -> None:
        """If a device has stopped, each kernel that it had been given is a suspect.

        Everything there then fails alike, even what had ended unseen. None of them runs again,
        since its other variants may share the mistake.
        """
        nodes = {it.node.index, *(copy.node.index for copy in (it.source, it.target) if copy)}
        for device in (self._machine.devices[n] for n in nodes & self._drivers.keys() - {HOST}):
            if fault := fault_of(device):
                # One that was refused may have waited for its own kernel, as a `cupy` variant can.
                has_begun = not isinstance(error, MemoryError) and device not in _answered
                if it.action == Action.LAUNCH and (was_enqueued or has_begun):
                    _answered.add(device)
                    it.task.is_suspect, it.task.error = (
                        True,
                        self._errors.number(_accusation(fault)),
                    )
                error = fault
        if isinstance(error, NodeLostError):
            self._on_lost(error)
        self._report(it, self._errors.number(error))


def _accusation(fault: NodeLostError) -> NodeLostError:
    return NodeLostError(
        f"{fault} The fault is this task's, or that of another kernel that was on the device. "
        "Look for an index out of bounds: `wb.Runtime(debug=True)` tests one kernel at a time.",
        fault.nodes,
    )
