"""The same tiled product on `cuda:cpu`, once its first task has been checked, and on PoCL."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

import workbench as wb
from benchmarks.method import OURS, Absent, Settings, WrongResult
from benchmarks.peers import beside
from benchmarks.report import Row, at_most
from workbench.modes import Array

_PEER, _CASES = "PoCL", [(256, 16), (512, 32), (1024, 16)]
_PRODUCT = """
KERNEL void product(GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c, int c_shape0) {
    SHARED float left[T][T], right[T][T];
    int n = c_shape0, x = THREAD(x, 0), y = THREAD(y, 1);
    int column = BLOCK(x, 0) * T + x, row = BLOCK(y, 1) * T + y;
    float sum = 0;
    for (int start = 0; start < n; start += T) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        BARRIER;
        for (int k = 0; k < T; k++) sum += left[y][k] * right[k][x];
        BARRIER;
    }
    c[row * n + column] = sum;
}"""
_WORDS = {
    "KERNEL": ("__global__", "__kernel"),
    "GLOBAL": ("", "__global"),
    "SHARED": ("__shared__", "__local"),
    "BARRIER": ("__syncthreads()", "barrier(CLK_LOCAL_MEM_FENCE)"),
    "THREAD(name, axis)": ("threadIdx.name", "get_local_id(axis)"),
    "BLOCK(name, axis)": ("blockIdx.name", "get_group_id(axis)"),
}


def run(settings: Settings) -> Iterator[Row]:
    try:
        runtime = wb.Runtime(cpus=settings.workers, devices=["cuda:cpu", "opencl:cpu"])
    except wb.NoWorkerError as error:
        raise Absent(str(error)) from None
    with runtime:
        for n, tile in _CASES:
            a = np.random.default_rng(0).random((n, n), np.float32)
            ours, theirs = (
                partial(_milliseconds, name, _product(side, tile), a)
                for side, name in enumerate((OURS, _PEER))
            )
            # PoCL has half the cores, so the clock on the wall would favour us.
            figure = f"ms of all cores, n = {n}, tiles of {tile}"
            yield beside("emulated", figure, settings, ours, _PEER, theirs, at_most(2))


def _product(side: int, tile: int) -> wb.Codelet:
    macros = "".join(f"#define {name} {words[side]}\n" for name, words in _WORDS.items())
    return wb.codelet(
        f"#define T {tile}\n{macros}{_PRODUCT}",
        target=("cuda", "opencl")[side],
        threads="c_shape1, c_shape0",
        block=(tile, tile),
    )


def _milliseconds(name: str, product: wb.Codelet, a: Array) -> float:
    x, y = wb.register(a.copy()), wb.zeros(a.shape, a.dtype)
    product(x, x, y).wait()
    start = time.process_time()
    product(x, x, y).wait()
    seconds = time.process_time() - start
    if not np.allclose(y.read(), a.astype(float) @ a, rtol=1e-4):
        raise WrongResult(f"The product of {name} is wrong.")
    return seconds * 1e3
