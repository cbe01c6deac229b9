"""Other libraries' arrays, as DLPack and the CUDA array interface describe them."""

import contextlib
import ctypes
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype

from workbench.devices.cuda import libcuda
from workbench.devices.rectangles import dense_strides

# DLPack's kinds of device: the CPU and pinned memory; CUDA and managed memory.
_ON_HOST, _ON_CUDA = (1, 3), (2, 13)
_READ_ONLY = 1
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_LEGACY_STREAM = 1
# The kinds of NumPy's types that DLPack lacks: records, times and text.
_BEYOND_DLPACK = set("VMmSU")
# PyTorch puts some operations off, and notes them in flags that neither protocol carries.
_PUT_OFF = {"is_conj": "resolve_conj", "is_neg": "resolve_neg", "_is_zerotensor": "clone"}
_CONVERT = "Convert it to a type such as float32 first."


@dataclass(frozen=True)
class Export:
    """A dense C-ordered array on a GPU. Its memory is good for as long as `owner` lives."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    writable: bool
    # The array is ready once the work that is now on this stream has ended.
    stream: int
    owner: object


def locate(obj: Any) -> str | None:
    """Return the memory node that another library's array lies on, or None if it is not one.

    Raise if its memory does not hold its values.
    """
    for flag, remedy in _PUT_OFF.items():
        if hasattr(obj, remedy) and hasattr(obj, flag) and getattr(obj, flag)():
            raise ValueError(
                f"The values of this {type(obj).__name__} are not in its memory yet, since "
                f"`{flag}()` is true. Register the copy that `.{remedy}()` gives."
            )
    with contextlib.suppress(Exception):  # It has no DLPack, or is spread over several devices.
        kind, index = obj.__dlpack_device__()
        return "host" if kind in _ON_HOST else f"cuda:{index}" if kind in _ON_CUDA else None
    interface = _interface(obj)
    if interface is None:
        return None
    # An empty array has no address.
    return f"cuda:{libcuda.device_of(interface['data'][0] or 0) or 0}"


def export(obj: Any, stream: int) -> Export:
    """Describe an array on a GPU. DLPack's producer makes `stream` wait for it."""
    refusal: Exception | None = None
    if hasattr(obj, "__dlpack__"):
        try:
            capsule = _capsule(obj, stream)
        except Exception as error:
            refusal = error
        else:
            return _from_capsule(obj, capsule, stream)
    interface = _interface(obj)
    # Any other refusal means that the bytes do not tell the whole, which the interface would hide.
    if interface and (refusal is None or interface["typestr"][1] in _BEYOND_DLPACK):
        return _from_interface(obj, interface)
    raise TypeError(
        f"This {type(obj).__name__} does not share its memory ({refusal or 'it has no DLPack'}). "
        "Give a plain dense array on one GPU."
    )


def _interface(obj: Any) -> dict[str, Any] | None:
    try:
        interface = obj.__cuda_array_interface__
    except Exception:  # PyTorch and JAX raise their own errors for what it cannot describe.
        return None
    return interface if isinstance(interface, dict) else None


def _from_interface(obj: object, interface: dict[str, Any]) -> Export:
    if interface.get("mask") is not None:
        raise TypeError("The array is masked, and kernels would not see the mask. Fill it first.")
    try:
        dtype = np.dtype(interface["typestr"])
        if dtype.kind == "V" and interface.get("descr"):
            dtype = descr_to_dtype(interface["descr"])
    except TypeError:
        raise TypeError(f"NumPy has no type {interface['typestr']!r}. {_CONVERT}") from None
    if dtype.kind == "V" and not dtype.names:
        # numba leaves the fields out of the interface.
        own = getattr(obj, "dtype", dtype)
        if not (isinstance(own, np.dtype) and own.names):
            raise TypeError(f"NumPy has no type for the array's elements ({own}). {_CONVERT}")
        dtype = own
    shape, (address, read_only) = tuple(interface["shape"]), interface["data"]
    _check_dense(shape, interface.get("strides"), dtype.itemsize)
    stream = interface.get("stream") or _LEGACY_STREAM
    return Export(address or 0, shape, dtype, not read_only, stream, obj)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _capsule(obj: Any, stream: int) -> object:
    try:
        return obj.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # It predates DLPack 1.0.
        return obj.__dlpack__(stream=stream)


def _from_capsule(obj: object, capsule: object, stream: int) -> Export:
    # The capsule is kept and not marked as used, so that its own destructor frees the tensor.
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(pointer)
        tensor, read_only = versioned.tensor, versioned.flags & _READ_ONLY
    else:
        tensor, read_only = _Tensor.from_address(pointer), False
    # JAX's arrays are immutable, which only the other protocol is told.
    if interface := _interface(obj):
        read_only = read_only or interface["data"][1]
    dtype, shape = _dtype(tensor, obj), tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if tensor.strides:
        _check_dense(shape, tensor.strides[: tensor.ndim], 1)
    if not tensor.data and 0 not in shape:
        raise TypeError(f"This {type(obj).__name__} has no memory of its own. Give a plain array.")
    address = (tensor.data or 0) + tensor.byte_offset
    return Export(address, shape, dtype, not read_only, stream, (obj, capsule))


def _dtype(tensor: _Tensor, obj: object) -> np.dtype[Any]:
    name = f"{_TYPE_NAMES.get(tensor.code, 'type ')}{tensor.bits}".replace("bool8", "bool")
    # `np.dtype(name)` would also find the types that other packages add.
    scalar = getattr(np, name, None)
    if scalar is None or tensor.lanes != 1:
        raise TypeError(f"NumPy has no type {getattr(obj, 'dtype', name)}. {_CONVERT}")
    dtype: np.dtype[Any] = np.dtype(scalar)
    return dtype


def _check_dense(shape: tuple[int, ...], strides: Any, itemsize: int) -> None:
    if strides is None or 0 in shape:
        return
    axes = zip(shape, strides, dense_strides(shape, itemsize), strict=True)
    if any(length > 1 and stride != dense for length, stride, dense in axes):
        raise ValueError(
            "An array on a GPU must be C-contiguous to be used where it lies. Copy it with "
            "`cupy.ascontiguousarray` or `.contiguous()`, or register all and slice the handle."
        )
