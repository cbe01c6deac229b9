"""Devices that a kernel has put out of use for the rest of the process."""

from workbench.devices.base import Device
from workbench.errors import NodeLostError

RESTART = "To use it again, restart Python: in a notebook, restart the kernel."


def fault_of(device: Device) -> NodeLostError | None:
    """Return the loss of a device that has stopped for good. Only some kinds can say so."""
    probe = getattr(device, "fault", None)
    if not (cause := probe and probe()):
        return None
    message = f"{device.name} has stopped working after a kernel's fault ({cause}). {RESTART}"
    return NodeLostError(message, [device.name])
