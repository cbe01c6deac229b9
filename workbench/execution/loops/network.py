"""The runtime's part in the operations that the engine sends to remote nodes."""

from collections.abc import Mapping

from workbench.basics.values import Value
from workbench.devices.base import Device
from workbench.devices.remote.device import RemoteDevice
from workbench.devices.remote.hub import Hub
from workbench.engine.constants import Lane
from workbench.engine.records import Operation
from workbench.execution.engines import Engine
from workbench.execution.loops.operations import Operations
from workbench.execution.tasks.jobs import Job


class RemoteTasks:
    """No operation is sent before it has its `operations` and `jobs`."""

    operations: Operations
    jobs: Mapping[int, Job]

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._hub: Hub | None = None

    def connect(self, device: Device) -> None:
        if isinstance(device, RemoteDevice):
            self._hub = self._hub or Hub(self._engine.state, self)
            device.join(self._hub)

    def launch(self, it: Operation) -> None:
        self.operations.enqueue(it, Lane.KERNELS)
        self.operations.note_end(it)  # What it prints stays on its worker.

    def value_of(self, it: Operation) -> Value | None:
        job = self.jobs.get(it.task.request.token) if it.task else None
        return job.value if job else None

    def fail(self, it: Operation, error: BaseException) -> None:
        self.operations.fail(it, error, was_enqueued=True)

    def wake(self) -> None:
        self._engine.poke()

    def effort(self) -> tuple[float, int]:
        return self._hub.effort() if self._hub else (0.0, 0)

    def close(self) -> None:
        if self._hub:
            self._hub.close()
