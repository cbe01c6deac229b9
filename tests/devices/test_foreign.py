import gc
import weakref
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

import workbench as wb
from tests.devices.windows import download, part, upload, wait
from workbench.devices.base import Window
from workbench.devices.cuda import foreign
from workbench.devices.launch_limits import Geometry
from workbench.engine.constants import Lane

VALUES = np.arange(12, dtype=np.float32).reshape(3, 4)
RECORD = np.dtype([("kind", "i1"), ("mass", "f8")], align=True)
LATE = """extern "C" __global__ void late(float* y) {
    for (long long start = clock64(); clock64() - start < 300000000;);
    y[threadIdx.x] = 7;
}"""
DOUBLE = 'extern "C" __global__ void twice(float* y) { y[threadIdx.x] *= 2; }'


class Packed:
    """A NumPy array that says it is on a GPU, so that real capsules can be read without one."""

    def __init__(self, array, versioned=True):
        self.array, self.versioned = array, versioned

    def __dlpack_device__(self):
        return 2, 3

    def __dlpack__(self, stream, **newer):
        if newer and not self.versioned:
            raise TypeError
        return self.array.__dlpack__(**newer)


def described(array, **changes):
    return SimpleNamespace(__cuda_array_interface__=array.__array_interface__ | changes)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def test_locate_names_the_node():
    objects = [VALUES, Packed(VALUES), described(VALUES), [1.0], None, np.ndarray]
    assert [*map(foreign.locate, objects)] == ["host", "cuda:3", "cuda:0", None, None, None]


@pytest.mark.parametrize("wrap", [Packed, lambda array: Packed(array, False), described])
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8", "c8"])
def test_an_export_describes_the_array_where_it_lies(wrap, dtype):
    values = VALUES.astype(dtype)
    for array in (values, values[1:], values[1:2, :2], values[0, 1, ...]):
        export = foreign.export(wrap(array), 5)
        assert (export.address, export.shape) == (array.ctypes.data, array.shape)
        assert (export.dtype, export.writable) == (array.dtype, True)


@pytest.mark.parametrize("wrap", [Packed, described])
def test_strided_arrays_are_refused(wrap):
    for array in (VALUES.T, VALUES[:, ::2], VALUES[::-1]):
        with pytest.raises(ValueError, match="ascontiguousarray"):
            foreign.export(wrap(array), 5)


def test_the_interface_gives_fields_stream_and_protection():
    records = np.zeros(3, RECORD)
    records.flags.writeable = False
    export = foreign.export(described(records, stream=9), 5)
    assert (export.dtype, export.stream, export.writable) == (RECORD, 9, False)
    with pytest.raises(TypeError, match="float32"):
        foreign.export(described(VALUES, typestr="<V2", descr=[("", "<V2")]), 5)
    with pytest.raises(TypeError, match="mask"):
        foreign.export(described(VALUES, mask=VALUES), 5)


def test_the_interface_overrules_dlpack_only_for_a_type_that_it_lacks():
    def both(array):
        packed = Packed(array)
        packed.__cuda_array_interface__ = array.__array_interface__
        return packed

    assert foreign.export(both(np.zeros(3, RECORD)), 5).dtype == RECORD
    unwilling = both(VALUES)
    unwilling.__dlpack__ = Mock(side_effect=BufferError("it has a scale"))
    with pytest.raises(TypeError, match="it has a scale"):
        foreign.export(unwilling, 5)


@pytest.mark.parametrize("operation", ["conj", "neg"])
def test_an_array_with_an_operation_put_off_is_refused(cpu, operation):
    class Tensor:
        __dlpack__, __dlpack_device__ = VALUES.__dlpack__, VALUES.__dlpack_device__

    tensor = Tensor()
    vars(tensor).update({f"is_{operation}": lambda: True, f"resolve_{operation}": None})
    with pytest.raises(ValueError, match=f"resolve_{operation}"):
        wb.register(tensor)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "torch", "jax", "numba.cuda"])
def test_other_libraries_arrays_are_used_in_place(gpu, cuda, monkeypatch, library):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    array = {
        "cupy": lambda: module.asarray(VALUES),
        "torch": lambda: module.tensor(VALUES, device="cuda"),
        "jax": lambda: module.numpy.asarray(VALUES),
        "numba.cuda": lambda: module.to_device(VALUES),
    }[library]()
    assert foreign.locate(array) == "cuda:0"
    adopted, expected = cuda.adopt(array), VALUES.copy()
    assert adopted.address == array.__cuda_array_interface__["data"][0]
    assert adopted.writable == (library != "jax")
    assert np.array_equal(download(cuda, adopted.window), VALUES)
    if adopted.writable:
        row = cuda.offset(adopted.window.buffer, 16)
        window = Window(row, 0, (4,), (4,), VALUES.dtype)
        wait(cuda.launch(gpu.compile(DOUBLE, "twice"), [row], Geometry((4,), (4,))))
        wait(cuda.call(lambda y: y.__setitem__(..., y + 1), [window]))
        expected[1] = 2 * VALUES[1] + 1
        assert np.array_equal(download(cuda, window), expected[1])
    cuda.close()
    assert np.array_equal(adopted.read(((1, 3), (1, 3))), expected[1:, 1:3])


@pytest.mark.gpu
@pytest.mark.parametrize("protocol", ["dlpack", "interface", "torch"])
@pytest.mark.parametrize("use", ["copy", "copy_now", "launch", "read", "other driver"])
def test_work_follows_the_stream_that_makes_the_array(cupy, gpu, cuda, open_driver, protocol, use):
    other, result = open_driver(gpu), np.zeros(4, np.float32)
    ones, twice = upload(other, result + 1), gpu.compile(DOUBLE, "twice")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.zeros(4, np.float32)
        if protocol == "torch":
            torch = pytest.importorskip("torch")
            tensor = torch.from_dlpack(array)
        cupy.RawKernel(LATE, "late")((1,), (4,), (array,))
        if protocol == "torch":
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                adopted = cuda.adopt(tensor)
        elif protocol == "interface":
            interface = array.__cuda_array_interface__
            adopted = cuda.adopt(SimpleNamespace(__cuda_array_interface__=interface))
        else:
            adopted = cuda.adopt(array)
    if use == "copy":
        wait(cuda.copy(adopted.window, result, Lane.COPIES_OUT))
    elif use == "copy_now":
        cuda.copy_now(adopted.window, result)
    elif use == "read":
        result = adopted.read(((0, 4),))
    elif use == "launch":
        wait(cuda.launch(twice, [adopted.window.buffer], Geometry((4,), (4,))))
        stream.synchronize()
        result = array.get() / 2
    else:
        wait(other.copy(ones, adopted.window, Lane.COPIES_OUT))
        stream.synchronize()
        result = array.get() * 7
    assert (result == 7).all()


@pytest.mark.gpu
def test_a_window_keeps_its_array_alive_and_no_longer(cupy, cuda):
    array = cupy.asarray(VALUES)
    alive, window = weakref.ref(array), cuda.adopt(array).window
    del array
    gc.collect()
    assert alive() is not None
    del window
    assert alive() is None


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_arrays_are_adopted(cupy, cuda, shape):
    result = cuda.adopt(cupy.ones(shape)).read(tuple((0, n) for n in shape))
    assert np.array_equal(result, np.ones(shape))


@pytest.mark.gpu
def test_what_cannot_be_adopted_says_what_to_do(cuda):
    torch = pytest.importorskip("torch")
    tensor = torch.ones(3, 4, device="cuda")
    for array, remedy in [
        (tensor.T, "contiguous"),
        (tensor.bfloat16(), "float32"),
        (tensor.clone().requires_grad_(), "detach"),
        (tensor.cfloat().conj(), "resolve_conj"),
        (tensor.cfloat()[0, :1].conj().imag, "resolve_neg"),
        (tensor.cpu(), "Move it"),
        ([1.0], "cupy.asarray"),
    ]:
        with pytest.raises((TypeError, ValueError), match=remedy):
            cuda.adopt(array)


@pytest.mark.gpu
def test_call_gives_each_window_as_an_array(cupy, cuda):
    window, seen = upload(cuda, VALUES), []
    wait(cuda.call(lambda *args: seen.extend(args), [window, part(window, ((1, 3), (2, 4)))]))
    assert np.array_equal(cupy.asnumpy(seen[0]), VALUES)
    assert np.array_equal(cupy.asnumpy(seen[1]), VALUES[1:, 2:])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [RECORD, [("kind", "i1"), ("mass", "f8"), ("at", "f4", 3)]])
def test_call_describes_structured_arrays(cuda, dtype):
    records, seen = np.ones(5, dtype), []
    wait(cuda.call(seen.append, [upload(cuda, records)]))
    assert seen[0].__cuda_array_interface__["descr"] == records.dtype.descr
    assert np.array_equal(cuda.adopt(seen[0]).read(((0, 5),)), records)
