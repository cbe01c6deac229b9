"""`numba-cuda` variants. Neither numba.cuda nor CuPy is imported until one is compiled."""

import functools
import importlib.util
import threading
import types
import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from workbench.codelets.calling.argument_types import ArrayType, Parts, Usage
from workbench.codelets.compiled.variant import CompiledVariant
from workbench.codelets.indexing.accesses import Trace
from workbench.codelets.indexing.from_python import trace_of
from workbench.codelets.parameters import Parameter
from workbench.codelets.python.functions import RETURNS_A_VALUE
from workbench.codelets.python.snapshot import Snapshot
from workbench.devices.base import Device
from workbench.devices.cuda import libcuda
from workbench.devices.launch_limits import UNKNOWN, Geometry, LaunchLimits
from workbench.modes import Mode, Reducer

_INT64 = np.dtype(np.int64)
# What carries over from `@cuda.jit(...)`. `debug` does not, since it waits for every launch.
FOR_FUNCTIONS = ("fastmath", "lineinfo", "inline", "forceinline")
FOR_KERNELS = ("fastmath", "lineinfo", "link", "lto", "max_registers", "launch_bounds")
_configuring = threading.Lock()
# Kept apart from the variants, which are pickled for remote workers.
_traces: weakref.WeakKeyDictionary[Snapshot, Trace] = weakref.WeakKeyDictionary()


@functools.cache
def load() -> Any:
    """Return `numba.cuda`, ready to compile."""
    from numba import cuda

    # numba-cuda 0.30 registers `np.row_stack` at its first compilation, and NumPy 2.5 has none.
    if not hasattr(np, "row_stack"):
        vars(np)["row_stack"] = lambda tup: np.vstack(tup)
        try:
            importlib.import_module("numba.cuda.np.arrayobj")
        finally:
            del vars(np)["row_stack"]
    return cuda


@dataclass(frozen=True)
class CudaEntry:
    """A kernel that takes every buffer of the arguments `arrays`, and then `scalars`."""

    kernel: Any
    arrays: Sequence[str]
    scalars: Sequence[tuple[str, np.dtype[Any]]]
    limits: LaunchLimits = UNKNOWN

    def launch(
        self,
        geometry: Geometry,
        outlines: Sequence[tuple[tuple[int, ...], np.dtype[Any]]],
        scalars: Sequence[np.generic],
        buffers: Sequence[Any],
    ) -> None:
        """Enqueue it on CuPy's current stream."""
        import cupy
        from numba import cuda

        from workbench.devices.cuda.port import dimensions

        # With no stream in their description, numba has none to wait for.
        arrays = [
            cuda.from_cuda_array_interface(
                {"version": 3, "shape": shape, "typestr": dtype, "data": (b.data.ptr, False)}
            )
            for b, (shape, dtype) in zip(buffers, outlines, strict=True)
        ]
        if self.limits.static + geometry.shared > libcuda.PLAIN_SHARED_BYTES:
            (compiled,) = self.kernel.overloads.values()
            handle, most = compiled.library.get_cufunc().handle, self.limits.shared
            libcuda.allow_dynamic_shared(
                cupy.cuda.get_device_id(), int(handle), most - self.limits.static
            )
        sizes, stream = dimensions(geometry), cupy.cuda.get_current_stream().ptr
        with _configuring:
            # Small tasks are no mistake here, and numba would warn of each.
            warns, cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = (
                cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS,
                0,
            )
            try:
                ready = self.kernel[
                    sizes[:3], sizes[3:], cuda.external_stream(stream), geometry.shared
                ]
            finally:
                cuda.config.CUDA_LOW_OCCUPANCY_WARNINGS = warns
        ready(*arrays, *scalars)


class NumbaCudaVariant(CompiledVariant):
    def __init__(
        self, given: Any, name: str | None, label: str | None, modes: Mapping[str, Mode | Reducer]
    ) -> None:
        super().__init__("numba-cuda", given, name, label, modes)
        if lists := [parameter.name for parameter in self.parameters if parameter.is_list]:
            raise self.error(f"A GPU kernel cannot take the list {lists[0]!r}. Use `cupy` for it.")
        self.prints = any("print" in m.code.co_names for m in self.snapshot.family.values())
        self._entries: dict[Hashable, CudaEntry] = {}

    @property
    def trace(self) -> Trace:
        if self.snapshot not in _traces:
            _traces[self.snapshot] = trace_of(self.snapshot)
        return _traces[self.snapshot]

    def lack(self, device: Device | None) -> str | None:
        if importlib.util.find_spec("numba_cuda"):
            return None
        return (
            "Its numba-cuda variant needs that package: `pip install 'numba-cuda[cu12]'`, or "
            "`[cu13]` for CUDA 13."
        )

    def interface(self, usage: Usage) -> CudaEntry:
        """Return what its kernel will take, which needs no GPU here."""
        self.check_names()
        writer = _EntryWriter(self, usage)
        return CudaEntry(None, writer.arrays, writer.scalars)

    def compile(self, device: Device, usage: Usage) -> CudaEntry:
        self.check_names()
        writer = _EntryWriter(self, usage)
        key = (device.name, writer.source(), *writer.signature())
        if key not in self._entries:
            index = int(device.name.partition(":")[2])
            with libcuda.context(index):
                kernel = self._build(writer)
                (compiled,) = kernel.overloads.values()
                threads, static = compiled.max_threads_per_block, compiled.shared_mem_per_block
            limits = libcuda.launch_limits(index, threads, static)
            self._entries[key] = CudaEntry(kernel, writer.arrays, writer.scalars, limits)
        return self._entries[key]

    def _build(self, writer: "_EntryWriter") -> Any:
        cuda, helpers = load(), []

        def jit(member: Snapshot, function: types.FunctionType) -> Any:
            self._relocate(member, function)
            dispatcher = cuda.jit(device=True, **_options(member, FOR_FUNCTIONS))(function)
            if member is not self.snapshot:
                helpers.append((dispatcher, member.signatures()))
            return dispatcher

        namespace = {**writer.names, "__name__": __name__, "kernel": self.snapshot.rebuild(jit)}
        exec(writer.source(), namespace)
        with self._compiling():
            for dispatcher, signatures in reversed(helpers):
                for signature in signatures:
                    dispatcher.compile_device(signature.args, signature.return_type)
                dispatcher.disable_compile(bool(signatures))
            options = _options(self.snapshot, FOR_KERNELS)
            entry = cuda.jit(numba.void(*writer.signature()), **options)(namespace["entry"])
        if any(s.return_type != numba.none for s in namespace["kernel"].nopython_signatures):
            raise self.error(RETURNS_A_VALUE)
        return entry


def _options(member: Snapshot, wanted: Sequence[str]) -> dict[str, Any]:
    given = member.options()
    return {name: given[name] for name in wanted if given.get(name) is not None}


class _EntryWriter:
    """Writes the kernel proper, which gathers its plain arguments and calls the user's function."""

    def __init__(self, variant: NumbaCudaVariant, usage: Usage) -> None:
        self._variant, self._usage = variant, usage
        self.names: dict[str, Any] = {}
        self.arrays: list[str] = []
        self.scalars: list[tuple[str, np.dtype[Any]]] = []
        self._buffers: list[Any] = []
        self._values = [self._value(own) for own in variant.parameters]

    def signature(self) -> list[Any]:
        return self._buffers + [self._variant.numba_type(*scalar) for scalar in self.scalars]

    def source(self) -> str:
        names = [f"b{index}" for index in range(len(self._buffers))]
        names += [f"s{index}" for index in range(len(self.scalars))]
        # The comment makes the text tell entries apart.
        meanings = [getattr(value, "_fields", value) for value in self.names.values()]
        return (
            f"def entry({', '.join(names)}):\n    kernel({', '.join(self._values)})  # {meanings}"
        )

    def _value(self, own: Parameter) -> str:
        name, agreed = own.name, self._usage.parameters.get(own.name)
        if agreed is None:
            return self._scalar(name, own.dtype or _INT64)
        given, dtype = self._usage.types[name], own.dtype or agreed.dtype
        if not isinstance(given, ArrayType | Parts):
            return self._scalar(name, self._variant.scalar_dtype(name, dtype, given))
        self.arrays.append(name)
        writes = agreed.mode is not None and agreed.mode.writes
        if isinstance(given, Parts):
            pairs = zip(given.names, given.arrays, strict=True)
            items = [
                self._buffer(name, a, writes and key not in given.read_only) for key, a in pairs
            ]
            if given.ndim is not None:
                lengths = [self._scalar(f"{name}_shape{i}", _INT64) for i in range(given.ndim)]
                items.append(f"({''.join(f'{length}, ' for length in lengths)})")
            return f"{self._name(given.tuple_class())}({', '.join(items)})"
        array = self._buffer(name, given, writes)
        if agreed.mode:
            return array
        return f"{self._name(self._variant.numba_type(name, dtype or given.dtype))}({array}[()])"

    def _name(self, value: object) -> str:
        self.names[f"name{len(self.names)}"] = value
        return f"name{len(self.names) - 1}"

    def _buffer(self, name: str, given: ArrayType, writes: bool) -> str:
        element = self._variant.numba_type(name, given.dtype)
        self._buffers.append(numba.types.Array(element, given.ndim, "C", readonly=not writes))
        return f"b{len(self._buffers) - 1}"

    def _scalar(self, name: str, dtype: np.dtype[Any]) -> str:
        self.scalars.append((name, dtype))
        return f"s{len(self.scalars) - 1}"
