"""Which tasks to blame when a kernel has put its device out of use.

Everything on the device then fails alike, even what had ended unseen, so each kernel that it had
been given is a suspect. None of them runs again, since its other variants may share the mistake.
"""

from workbench.core.model import HOST, Launch
from workbench.dispatch.jobs import Job
from workbench.dispatch.lanes import Flight
from workbench.dispatch.machine import Topology
from workbench.drivers.base import Device
from workbench.drivers.faults import fault_of
from workbench.errors import NodeLostError, TaskError

# The faults that a task of any runtime has answered for. A device outlives its runtimes.
_answered: set[Device] = set()


def examine(flight: Flight, machine: Topology, jobs: dict[int, Job]) -> None:
    """If a flight has failed because a device has stopped, make that loss its error."""
    operation, error = flight.operation, flight.operation.error
    if isinstance(error, TaskError):
        return
    for node in {copy.node for copy in operation.copies} | {(operation.queue or [HOST])[0]}:
        if HOST < node <= len(machine.devices) and (fault := fault_of(machine.devices[node - 1])):
            operation.error, device = fault, machine.devices[node - 1]
            if isinstance(operation, Launch) and _is_suspect(flight, error, device):
                job = jobs[operation.task.id]
                job.fault = (node, accusation(device, fault))


def _is_suspect(flight: Flight, error: BaseException | None, device: Device) -> bool:
    if flight.fence is not None:
        return True
    # It was refused, or else it has waited for its own kernel, as a `cupy` variant may.
    has_begun = not (isinstance(error, MemoryError) or flight.operation.inherited_error())
    return has_begun and device not in _answered


def accusation(device: Device, fault: NodeLostError) -> NodeLostError:
    """Return the error of a task that was on the device."""
    _answered.add(device)
    return NodeLostError(
        f"{fault} The fault is this task's, or that of another kernel that was on the device. "
        "Look for an index out of bounds: `wb.Runtime(debug=True)` tests one kernel at a time.",
        fault.nodes,
    )
