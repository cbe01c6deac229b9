"""A launch beyond a device's limits is made to fit, or else refused at its call."""

import re

import numpy as np
import pytest

import workbench as wb
from tests.devices.ports import feed_from_python
from tests.devices.test_broken_devices import no_room
from workbench.devices.launch_limits import Geometry, LaunchLimits

STAGE = """__kernel void stage(__global float* y, __local float* a, __local float* b, int n) {
    __local float fixed[256];
    for (int i = 0; i < n; i++) a[i] = b[i] = fixed[i % 256] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[0] = a[n - 1] + b[n - 1] + fixed[(int)y[0]];
}"""
ROWS = """__global__ void __launch_bounds__(128) rows(float* y, long y_shape0, long y_shape1) {
    long c = blockIdx.x * (long)blockDim.x + threadIdx.x;
    long r = blockIdx.y * (long)blockDim.y + threadIdx.y;
    if (r < y_shape0 && c < y_shape1) y[r * y_shape1 + c] += 1;
}"""
BOTH = """__global__ void both(double* y) {
    __shared__ double fixed[1024];
    extern __shared__ double rest[];
    int i = threadIdx.x;
    fixed[i] = y[i]; rest[5000 + i] = 1; __syncthreads();
    y[i] = fixed[31 - i] + rest[5031 - i];
}"""


def on_a_gpu(threads=1024):
    return LaunchLimits(threads, (1024, 1024, 64), 2**16, 2**13, (2**31 - 1, 65535, 65535))


@pytest.mark.parametrize(
    ("threads", "most", "block"),
    [
        ((1000,), 1024, None),
        ((1000,), 192, (192,)),
        ((99, 99), 128, (32, 4)),
        ((99, 99, 99), 8, (8, 1, 1)),
        ((3, 600_000), 1024, (32, 10)),
        ((3, 600_000), 128, (12, 10)),
        ((3, 65535 * 1024), 1024, (1, 1024)),
        ((3, 3, 65535 * 64), 1024, (16, 1, 64)),
    ],
)
def test_a_default_block_is_made_to_fit(threads, most, block):
    assert on_a_gpu(most).better_block(Geometry(threads), lambda: True) == block


@pytest.mark.parametrize(
    ("geometry", "words"),
    [
        (Geometry((3, 600_000)), "75,000 blocks along y, and the limit is 65,535"),
        (Geometry((3, 3, 65535 * 64 + 1), (1, 1, 64)), "along z, and the limit is 65,535"),
        (Geometry((9, 9, 99), (1, 1, 65)), "the limit is 64 threads along z"),
        (Geometry((99, 99), (64, 32)), "the limit is 1,024 threads"),
        (Geometry((9,), None, 2**16 - 2**13 + 1), "65,537 bytes of shared memory"),
    ],
)
def test_the_limit_is_named(geometry, words):
    assert words in on_a_gpu().excess(geometry)


@pytest.mark.parametrize("threads", [None, "y_shape1, y_shape0"])
def test_only_a_kernel_that_cannot_tell_gets_a_longer_block(opencl, monkeypatch, threads):
    """PoCL is given limits like CUDA's, so that a machine with no GPU tests this too."""
    limits = LaunchLimits(128, (128, 128, 64), 2**16, 0, (2**31 - 1, 5, 5))
    monkeypatch.setattr(opencl._executor.devices[0], "launch_limits", lambda kernel: limits)
    source = """__kernel void rows(__global float* y, long y_shape0, long y_shape1) {
        long c = get_global_id(0), r = get_global_id(1);
        if (r < y_shape0 && c < y_shape1) y[r * y_shape1 + c] += 1;
    }"""
    wb.codelet(source, target="opencl", threads=threads)(y := np.zeros((99, 3), np.float32))
    assert (y == 1).all()
    together = source.replace("if (r", "barrier(CLK_LOCAL_MEM_FENCE); if (r")
    with pytest.raises(ValueError, match="along y, and the limit is 5"):
        wb.codelet(together, target="opencl", threads=threads)(y)


@pytest.mark.parametrize("where", ["here", "remote"])
def test_local_memory_can_be_filled_and_no_more(where, request):
    if where == "here":
        runtime, on = request.getfixturevalue("opencl"), "opencl"
    else:
        address = request.getfixturevalue("scheduler_address")
        runtime, on = wb.Runtime(cpus=1, devices=["opencl"], remote=address), "remote/opencl"
    stage = wb.codelet(STAGE, target="opencl", threads=1, block=1, shared="4 * n").options(on=on)
    with pytest.raises(ValueError, match=r"from `shared`\), and the limit is") as refusal:
        stage(np.zeros(1, np.float32), 2**24)
    found = re.search(r"\((\d+) declared.* is (\d+)", str(refusal.value).replace(",", ""))
    declared, limit = map(int, found.groups())
    with pytest.raises(ValueError, match="shared memory"):
        stage(np.zeros(1, np.float32), (limit - declared) // 8 + 1)
    stage(y := np.zeros(1, np.float32), (limit - declared) // 8 - 8)
    assert y[0] == 3 and declared >= 1024
    runtime.close()


def test_declared_local_memory_and_a_required_block_are_checked_too(opencl, c_codelet):
    body = "__local float s[1 << 22]; s[i] = 1; barrier(CLK_LOCAL_MEM_FENCE); y[i] = s[(int)y[i]];"
    with pytest.raises((ValueError, wb.CompileError), match=r"shared (memory|data)"):
        c_codelet("opencl", "huge(float* y)", body, threads=1)(np.zeros(1, np.float32))
    source = "__kernel __attribute__((reqd_work_group_size(4, 1, 1))) void four(__global int* y) {}"
    with pytest.raises(ValueError, match=r"not the \(4, 1, 1\) that it requires"):
        wb.codelet(source, target="opencl", threads=8, block=2)(np.zeros(8, np.int32))


def test_a_launch_that_a_device_cannot_make_runs_elsewhere(opencl, add):
    add.options(block=2**20)(1.0, y := np.zeros(1))
    assert y[0] == 1 and "opencl:0 cannot launch the opencl variant" in opencl._repr_html_()
    if opencl._executor.devices[0].cores:  # PoCL compiles for each new size of block.
        with no_room(0):
            add(1.0, y := np.zeros(1237))  # No other test has launched this size.
        assert y[0] == 1 and "cannot write its cache" in opencl._repr_html_()


@pytest.mark.gpu
@pytest.mark.parametrize("path", ["python", "engine", "graph", "remote"])
def test_cuda_launches_near_the_limits_work_on_every_path(path, request, monkeypatch):
    settings = {"devices": ["cuda"]}
    if path == "remote":
        settings = {"devices": [], "remote": request.getfixturevalue("scheduler_address")}
    elif path == "python":
        feed_from_python(monkeypatch, "workbench.devices.cuda.driver.CudaDriver")
    with wb.Runtime(cpus=1, **settings):
        rows = wb.codelet(ROWS, target="cuda", threads="y_shape1, y_shape0")
        both = wb.codelet(BOTH, target="cuda", threads=32, block=32)
        tall, y = wb.register(np.zeros((600_000, 3), np.float32)), wb.register(np.zeros(32))

        def calls():
            rows(tall)
            for kib in (100, 44):
                both.options(shared=kib * 1024)(y)

        if path == "graph":
            with wb.capture() as graph:
                calls()
        for _ in range(8):
            graph.launch().wait() if path == "graph" else calls()
        assert (tall.read() == 8).all() and (y.read() == 16).all()
        for call, words in [
            (lambda: rows.options(block=256)(tall), "the limit is 128 threads"),
            (lambda: rows.options(block=64)(tall), "the limit is 65,535"),
            (lambda: both.options(shared=2**20)(y), "bytes of shared memory"),
        ]:
            with pytest.raises(ValueError, match=words):
                call()


@pytest.mark.gpu
def test_numba_cuda_launches_near_the_limits_work():
    pytest.importorskip("numba_cuda")
    from numba import cuda

    @wb.codelet(target="numba-cuda", threads="y_shape1, y_shape0")
    @cuda.jit(launch_bounds=128)
    def rows(y: wb.RW):
        column, row = cuda.grid(2)
        if row < y.shape[0] and column < y.shape[1]:
            y[row, column] += 1

    @wb.codelet(target="numba-cuda", threads=32, block=32, shared=60_000)
    def mirror(y: wb.RW):
        rest, i = cuda.shared.array(0, np.float64), cuda.threadIdx.x
        rest[7000 + i] = y[i]
        cuda.syncthreads()
        y[i] = rest[7031 - i]

    with wb.Runtime(cpus=1, devices=["cuda"]):
        rows(tall := np.zeros((600_000, 3), np.float32))
        mirror(y := np.arange(32.0))
        assert (tall == 1).all() and y[0] == 31
        with pytest.raises(ValueError, match="shared memory"):
            mirror.options(shared=2**20)(y)
