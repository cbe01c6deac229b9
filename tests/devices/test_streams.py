"""Kernels on several streams, and `cupy` variants that end on the host."""

import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def cuda():
    with wb.Runtime(cpus=2, devices=["cuda"]) as runtime:
        yield runtime


@pytest.mark.gpu
def test_independent_kernels_run_at_the_same_time(cuda):
    import cupy

    meet = wb.codelet(
        """__global__ void meet(unsigned long long at, double* met) {
            atomicAdd((int*)at, 1);
            long long start = clock64();
            while (*(volatile int*)at < 2 && clock64() - start < 4000000000LL) {}
            *met = *(volatile int*)at;
        }""",
        target="cuda",
        block=1,
    )
    arrived, met = cupy.zeros(1, np.int32), [wb.register(np.zeros(1)) for _ in range(2)]
    for each in met:
        each.prefetch("cuda:0")
    wb.wait()
    cupy.cuda.Device().synchronize()
    for each in met:
        meet(arrived.data.ptr, each)
    assert [each.read()[0] for each in met] == [2, 2]


@pytest.mark.gpu
def test_what_follows_a_yield_sees_the_result_and_may_fail_the_task(cuda, add):
    @wb.codelet(target="cupy")
    def halve(x: wb.RW):
        x /= 2
        total = x.sum()
        yield
        if float(total) < 5:
            raise ValueError(f"only {float(total)}")

    x = wb.register(np.full(4, 4.0))
    halve(x).wait()
    failing, later = halve(x), add(1.0, x)
    with pytest.raises(wb.TaskError, match=r"(?s)raise ValueError.*only 4\.0"):
        failing.wait()
    with pytest.raises(wb.TaskError):
        later.wait()


@pytest.mark.gpu
def test_a_variant_may_not_yield_twice_or_yield_a_value(cuda):
    def twice(x: wb.RW):
        yield
        yield

    def valued(x: wb.RW):
        yield 1

    for function, words in ((twice, "only once"), (valued, "is no C call")):
        with pytest.raises(wb.TaskError, match=words):
            wb.codelet(function, target="cupy")(wb.register(np.zeros(1))).wait()


@pytest.mark.gpu
def test_cupy_variants_may_share_a_plan_and_a_scratch_array(cuda):
    import cupy

    length = 2**20 + 7
    scratch = cupy.empty(length, complex)

    @wb.codelet(target="cupy")
    def there_and_back(x: wb.RW):
        scratch[:] = x
        for _ in range(5):
            scratch[:] = cupy.fft.ifft(cupy.fft.fft(scratch))
        x[:] = scratch + 1

    values = np.random.default_rng(0).random(8 * length) + 0j
    x = wb.register(values.copy())
    for tile in list(x.tiles(length)) * 3:
        there_and_back(tile)
    np.testing.assert_allclose(x.read(), values + 3)


def test_concurrent_is_only_for_cupy():
    with pytest.raises(ValueError, match="concurrent is for cupy"):
        wb.codelet("def k(x: wb.RW): x += 1", concurrent=True)
