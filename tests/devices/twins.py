"""A second device on the same hardware, to test several devices on a machine that has one.

Import it with `from tests.devices.twins import add_twin`.
"""

from workbench.devices import detection


def add_twin(monkeypatch, kind, *, direct):
    """Make detection list the first device of `kind` once more, and return the new name.

    With `direct` the twin and the first device reach each other. Without, it reaches no other.
    """
    devices, problems = detection.detect(kind)
    first = devices[0]
    if kind == "cuda":
        twin = type(first)(first.index)
        if not direct:
            twin.reaches = lambda other: other is twin
            for device in devices:
                monkeypatch.setattr(device, "reaches", _except(twin, device.reaches))
    else:
        from workbench.devices.opencl.device import Context

        twin = type(first)(first._device, first._context if direct else Context([first._device]))
    twin.name = f"{kind}:{len(devices)}"
    twin.identity = f"{first.identity} as {twin.name}"
    monkeypatch.setitem(detection._found, kind, ([*devices, twin], problems))
    return twin.name


def _except(twin, reaches):
    return lambda other: other is not twin and reaches(other)
