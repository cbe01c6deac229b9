"""What every kind of device promises."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.devices.twins import add_twin
from tests.devices.windows import download, part, upload, wait
from workbench.basics.boxes import slices
from workbench.devices import cpu, detection
from workbench.devices.base import BuildError
from workbench.engine.constants import Lane

KINDS = ["opencl", pytest.param("cuda", marks=pytest.mark.gpu)]
BOXES = [((0, 70), (0, 6), (0, 8)), ((3, 9), (0, 6), (2, 5)), ((1, 69), (1, 4), (7, 8))]
VALUES = np.arange(70.0 * 6 * 8).reshape(70, 6, 8)


def test_free_memory_is_within_the_capacity(hardware):
    assert 0 < hardware.free_bytes() <= hardware.capacity


def test_a_buffer_is_used_again(driver):
    first = driver.allocate(1000)
    driver.free(first)
    assert driver.allocate(1000) is first
    assert driver.allocate(1000) is not first


def test_too_large_a_buffer_is_refused_at_once(hardware, driver):
    with pytest.raises(MemoryError):
        driver.allocate(hardware.capacity + 1)
    assert download(driver, upload(driver, np.array(3.0))) == 3


def test_a_cpu_device_takes_only_what_the_host_has(monkeypatch, open_driver):
    [device] = detection.choose(["opencl:cpu"])
    monkeypatch.setattr(cpu, "available_bytes", lambda: 2**25)
    assert device.free_bytes() == 2**25
    with pytest.raises(MemoryError, match="32 MiB is free"):
        open_driver(device).allocate(2**26)


def test_a_cpu_device_gets_its_memory_at_the_call(script):
    result = script("""
        import psutil, resource
        from workbench.devices.detection import choose
        driver = choose(["opencl:cpu"])[0].open()
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**26, -1))
        try:
            driver.allocate(2**28)
        except MemoryError:
            print("refused")
    """)
    assert result.stdout.strip() == "refused", result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cuda:0", "opencl:gpu"])
def test_a_gpu_that_others_have_filled_refuses_at_the_call(name, gpu, cuda, open_driver):
    device = detection.choose([name])[0]
    driver = open_driver(device)
    driver.free(driver.allocate(2**29))
    cuda.allocate(gpu.free_bytes() - 2**29)
    assert device.free_bytes() < 2**30
    driver.allocate(3 * 2**28)  # This fits only once the cached buffer is given back.
    with pytest.raises(MemoryError):
        driver.allocate(2**30)
    assert download(driver, upload(driver, np.array(3.0))) == 3


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["cuda:0", "opencl:gpu"])
def test_changing_sizes_take_no_more_of_a_gpu_than_the_limit(name, open_driver):
    device = detection.choose([name])[0]
    driver = open_driver(device, 2**28)
    upload(driver, np.ones(1))
    before = device.free_bytes()
    for megabytes in range(60, 120):
        buffer = driver.allocate(megabytes * 2**20)
        assert megabytes * 2**19 < before - device.free_bytes() <= 2**28 + 2**24
        driver.free(buffer)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("box", [*BOXES, ((2, 2), (0, 6), (0, 8))])
def test_copy_now_moves_a_box_both_ways(driver, box, order):
    window, expected = upload(driver, np.zeros_like(VALUES)), np.zeros_like(VALUES)
    expected[slices(box)] = VALUES[slices(box)]
    driver.copy_now(np.array(VALUES, order=order)[slices(box)], part(window, box))
    assert np.array_equal(download(driver, window), expected)
    back = np.zeros(VALUES.shape, order=order)
    driver.copy_now(part(window, box), back[slices(box)])
    assert np.array_equal(back, expected)


def test_copy_now_works_on_many_threads_beside_a_lane(driver):
    window, values = upload(driver, np.zeros((40, 999))), np.random.default_rng(0).random((40, 999))

    def round_trip(row):
        piece = part(window, ((row, row + 1), (0, 999)))
        driver.copy_now(values[row : row + 1], piece)
        return download(driver, piece)

    with ThreadPoolExecutor(4) as threads:
        rows = threads.map(round_trip, range(20))
        wait(driver.copy(values[20:], part(window, ((20, 40), (0, 999))), Lane.COPIES_IN))
        assert np.array_equal(np.concatenate(list(rows)), values[:20])
    assert np.array_equal(download(driver, window), values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("box", BOXES)
def test_a_box_goes_straight_to_a_device_within_reach(monkeypatch, open_driver, kind, box):
    first, second = detection.choose([f"{kind}:0", add_twin(monkeypatch, kind, direct=True)])
    assert first.reaches(second)
    assert second.reaches(first)
    here, there, expected = open_driver(first), open_driver(second), np.zeros_like(VALUES)
    source, target = upload(here, VALUES), upload(there, expected)
    wait(here.copy(part(source, box), part(target, box), Lane.COPIES_OUT))
    expected[slices(box)] = VALUES[slices(box)]
    assert np.array_equal(download(there, target), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_twin_may_be_out_of_reach_and_still_run_tasks(monkeypatch, add, kind):
    twin = add_twin(monkeypatch, kind, direct=False)
    first, second = detection.choose([f"{kind}:0", twin])
    assert not first.reaches(second)
    assert not second.reaches(first)
    with wb.Runtime(cpus=2, devices=[first.name, twin]):
        y = wb.register(np.zeros(10))
        for place in (first.name, twin) * 2:
            add.options(on=place)(1.0, y)
        assert (y.read() == 4).all()


def source_for(hardware, body):
    head = {"cuda": 'extern "C" __global__ void k(', "opencl": "__kernel void k(__global "}
    return f"{head[hardware.kind]}int* y) {{\n{body}\n}}"


def test_an_error_has_the_line_of_the_source(hardware):
    with pytest.raises(BuildError, match=r"codelet[:(]2\b"):
        hardware.compile(source_for(hardware, "y[0] = missing;"), "k")


def test_an_unknown_option_is_a_build_error(hardware):
    with pytest.raises(BuildError, match="nonsense"):
        hardware.compile(source_for(hardware, ""), "k", ["--nonsense"])


def test_opencl_neither_pins_nor_adopts(open_driver):
    driver, array = open_driver(detection.choose(["opencl"])[0]), np.ones(10)
    assert not driver.pin(array)
    driver.unpin(array)
    with pytest.raises(TypeError, match="cuda"):
        driver.adopt(array)
