import pytest

from workbench.devices.detection import detect


@pytest.fixture(
    params=[
        "opencl:cpu",
        pytest.param("opencl:gpu", marks=pytest.mark.gpu),
        pytest.param("cuda:gpu", marks=pytest.mark.gpu),
    ]
)
def hardware(request):
    kind, _, wanted = request.param.partition(":")
    for device in detect(kind)[0]:
        if found := device.answering(wanted):
            return found
    return pytest.skip(f"needs {request.param}")


@pytest.fixture
def open_driver():
    """Open drivers that are closed after the test."""
    drivers = []

    def open_(device, limit=None):
        drivers.append(device.open(limit))
        return drivers[-1]

    yield open_
    for driver in drivers:
        driver.close()


@pytest.fixture
def driver(hardware, open_driver):
    return open_driver(hardware)


@pytest.fixture
def gpu():
    return detect("cuda")[0][0]


@pytest.fixture
def cuda(gpu, open_driver):
    return open_driver(gpu)
