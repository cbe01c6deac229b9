"""One device's express path: its thread, its templates, and its end of the leases."""

import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from workbench.core.model import Copy
from workbench.core.models import Work
from workbench.core.policies import Option
from workbench.data.store import Region
from workbench.dispatch.failures import Failures
from workbench.dispatch.log import Log
from workbench.dispatch.machine import Topology
from workbench.dispatch.suspects import accusation
from workbench.dispatch.threads import start_thread
from workbench.drivers.base import Buffer, Geometry, Kernel, SharedMemory
from workbench.drivers.faults import fault_of
from workbench.drivers.ports import Port
from workbench.drivers.verdicts import Verdict
from workbench.engine import express_records as records
from workbench.engine.binding import Engine
from workbench.engine.records import WORD, Record, Task
from workbench.errors import NodeLostError
from workbench.runs.trace import Reason

Choices: TypeAlias = Mapping[int, Work]

_SCALAR = struct.Struct("=2q")
# A guess at what a call in a graph takes. Beside a longer graph than this the dispatcher costs
# little, and short kernels should not have to queue behind it.
_GRAPH_CALL_NS, _LONGEST_GRAPH_NS = 1000, 20_000_000


class Template:
    """A kernel with its geometry and scalars, for any task that has buffers of the right shapes."""

    def __init__(
        self, express: "Express", choices: Choices, pace: records.Pace, record: records.Template
    ) -> None:
        self.express, self.choices, self.pace = express, choices, pace
        self.work = choices.get(express.node)
        self._record, self.address = record, record.address

    def with_scalars(self, scalars: Mapping[int, np.generic]) -> "Template":
        """Return a copy in which the arguments at these places have other values."""
        record, memory = self._record.clone()
        for place, scalar in scalars.items():
            start = records.TEMPLATE_BYTES + place * records.ARGUMENT_BYTES
            memory[start : start + scalar.nbytes] = scalar.tobytes()
        return Template(self.express, self.choices, self.pace, record)


class GraphTemplate(Template):
    """A bundle's CUDA graph, once it has one. No model knows its work, so it keeps its own pace."""

    def __init__(self, express: "Express", accesses: int) -> None:
        pace, words = records.Pace.new(), [0] * (accesses * records.Argument.WORDS)
        fields = {"express": express.record.address, "pace": pace.address}
        super().__init__(express, {}, pace, records.Template.new(*words, **fields))

    def point_to(self, launch: int, graph: int, buffers: Sequence[int], calls: int) -> None:
        """Only a task of the bundle may do this, since then no other is being launched."""
        if graph != self._record.graph:
            self._record.function, self._record.graph = launch, graph
            self.pace.expected = calls * _GRAPH_CALL_NS
        first = self.address + records.TEMPLATE_BYTES
        for access, buffer in enumerate(buffers):
            records.Argument(first + access * records.ARGUMENT_BYTES).low = buffer

    def clear(self) -> None:
        self.pace.expected = self._record.graph = 0

    def note_time(self, nanoseconds: int) -> None:
        if self._record.graph:
            self.pace.expected = nanoseconds if nanoseconds <= _LONGEST_GRAPH_NS else 0


class Express:
    def __init__(
        self,
        engine: Engine,
        port: Port,
        machine: Topology,
        node: int,
        log: Log,
        failures: Failures,
        on_lost: Callable[[NodeLostError], None],
    ) -> None:
        self._device, self._on_lost = machine.devices[node - 1], on_lost
        self._engine, self._port, self._log, self._failures = engine, port, log, failures
        self.node, cores = node, machine.nodes[node].cores
        worker = engine.workers[machine.worker_of(node)]
        api = "opencl" if isinstance(port.record, records.OpenCLQueue) else "cuda"
        flights = [0] * (records.DEPTH * records.Flight.WORDS)
        self.record = records.Express.new(
            *flights, worker=worker.address, cores=cores, **{api: port.record.address}
        )
        engine.add_express(self.record.address)
        self._thread: threading.Thread | None = None
        self._paces = weakref.WeakValueDictionary[Hashable, records.Pace]()
        # A region's record points at its lease, so that lives as long.
        self._leases = weakref.WeakKeyDictionary[Record, tuple[records.Lease, Copy]]()

    @property
    def is_moving(self) -> bool:
        return self.record.landed < self.record.taken

    def template(
        self, kernel: Kernel, args: Sequence[object], geometry: Geometry, choices: Choices
    ) -> Template | None:
        """Among `args` an `int` stands for the buffer of that access."""
        launching = self._port.describe(kernel, geometry)
        # Nothing here reads a verdict back.
        if launching is None or any(isinstance(arg, Verdict) for arg in args):
            return None
        key = tuple(choices.items())
        pace = self._paces.get(key) or self._paces.setdefault(key, records.Pace.new())
        record = records.Template.new(
            *[word for arg in args for word in _words(arg, geometry)],
            *[0] * len(args),
            express=self.record.address,
            pace=pace.address,
            arguments=len(args),
            function=launching.function,
            axes=len(launching.grid),
            shared=geometry.shared,
            **dict(zip(("grid_x", "grid_y", "grid_z"), launching.grid, strict=False)),
            **dict(zip(("block_x", "block_y", "block_z"), launching.block, strict=False)),
        )
        return Template(self, choices, pace, record)

    def forget_paces(self) -> None:
        """Send the next task of each kind to the dispatcher."""
        for reference in self._paces.valuerefs():
            if pace := reference():
                pace.expected = 0

    def grant(self, region: Region, copy: Copy, buffer: Buffer, *, exclusive: bool) -> None:
        if self._thread is None:
            name = f"{self._log.nodes[self.node].name} express"
            self._thread = start_thread(name, self._serve)
        known = self._leases.get(region.record)
        lease = known[0] if known else records.Lease.new(express=self.record.address)
        self._leases[region.record] = (lease, copy)
        address = self._port.address(buffer)
        self._engine.grant(region.record.address, lease.address, address, exclusive)

    def copy_of(self, region: Region) -> Copy:
        """Return the copy that was last leased for `region`."""
        return self._leases[region.record][1]

    def note_placements(self, serials: Sequence[int], options: Sequence[Option]) -> None:
        """Log that these tasks followed a precedent. The log may have let go of the oldest."""
        placement, log, span = (self.node, Reason.REPEATED, options), self._log, range(0)
        recorded = [page for recording in log.recordings[:] for page in recording.pages[:]]
        for serial in serials:
            if serial not in span:
                try:
                    page, index = log.find(serial, recorded)
                except KeyError:
                    continue
                span = range(serial - index, serial - index + page.record.size)
            page.placements[serial - span.start] = placement

    def join(self) -> None:
        if self._thread:
            self._thread.join()

    def _serve(self) -> None:
        drive = partial(self._engine.drive, self.record.address)
        try:
            with self._port.context:
                for failed in iter(drive, 0):
                    self._note_failure(records.Flight(failed))
        except BaseException:
            self._engine.close()  # Every wait then ends with an error, and not a hang.
            raise

    def _note_failure(self, flight: records.Flight) -> None:
        serial, error = Task(flight.task).serial, self._port.explain(flight.error)  # type: ignore[arg-type]
        if fault := fault_of(self._device):
            self._on_lost(fault)
            error = accusation(self._device, fault)
        page, index = self._log.find(serial)
        label, place = self._log.labels[page.rows["label"][index]], self._log.nodes[self.node].name
        self._failures.record(serial, label.describe_failure(place, self.node, error), error)


def _words(arg: object, geometry: Geometry) -> tuple[int, ...]:
    """Return those of a `records.Argument`."""
    if isinstance(arg, np.generic):
        return (*_SCALAR.unpack(arg.tobytes().ljust(_SCALAR.size)), arg.nbytes, records.SCALAR)
    if isinstance(arg, SharedMemory):
        return (0, 0, geometry.shared, records.SHARED_MEMORY)
    assert isinstance(arg, int)
    return (0, 0, WORD, arg)
