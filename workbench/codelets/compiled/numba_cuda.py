"""`numba-cuda` variants. Neither numba.cuda nor CuPy is imported until one is compiled."""

import functools
import importlib.util
import sys
import threading
import types
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numba
import numpy as np

from workbench.codelets.calling.argument_types import ArrayType, Usage
from workbench.codelets.compiled.pipeline import keeping_stores
from workbench.codelets.compiled.variant import CompiledVariant, EntryWriter
from workbench.codelets.indexing.accesses import Trace
from workbench.codelets.indexing.from_python import trace_of
from workbench.codelets.python.snapshot import Snapshot
from workbench.devices.base import Device
from workbench.devices.cuda import libcuda
from workbench.devices.launch_limits import UNKNOWN, Geometry, LaunchLimits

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
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if lists := [parameter.name for parameter in self.parameters if parameter.is_list]:
            raise self.error(f"A GPU kernel cannot take the list {lists[0]!r}. Use `cupy` for it.")
        self.prints = any("print" in m.code.co_names for m in self.snapshot.family.values())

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
        key = (device.name, *writer.key, *writer.signature)
        if key not in self._entries:
            index = int(device.name.partition(":")[2])
            with libcuda.context(index):
                kernel = self._build(writer)
                (compiled,) = kernel.overloads.values()
                threads, static = compiled.max_threads_per_block, compiled.shared_mem_per_block
            limits = libcuda.launch_limits(index, threads, static)
            self._entries[key] = CudaEntry(kernel, writer.arrays, writer.scalars, limits)
        return cast(CudaEntry, self._entries[key])

    def _build(self, writer: "_EntryWriter") -> Any:
        cuda, helpers = load(), []

        def jit(member: Snapshot, function: types.FunctionType) -> Any:
            self._relocate(member, function)
            dispatcher = cuda.jit(device=True, **_options(member, FOR_FUNCTIONS))(function)
            if member is not self.snapshot:
                helpers.append((dispatcher, member.signatures()))
            return dispatcher

        namespace = {**writer.namespace(self.snapshot.rebuild(jit)), "__name__": __name__}
        exec(writer.source, namespace)
        # Later versions of numba-cuda have a copy of their own.
        utilities = sys.modules.get("numba.cuda.core.ir_utils", numba.core.ir_utils)
        with self._compiling(namespace["kernel"]), keeping_stores(utilities):
            for dispatcher, signatures in reversed(helpers):
                for signature in signatures:
                    dispatcher.compile_device(signature.args, signature.return_type)
                dispatcher.disable_compile(bool(signatures))
            options = _options(self.snapshot, FOR_KERNELS)
            return cuda.jit(numba.void(*writer.signature), **options)(namespace["entry"])


def _options(member: Snapshot, wanted: Sequence[str]) -> dict[str, Any]:
    given = member.options()
    return {name: given[name] for name in wanted if given.get(name) is not None}


class _EntryWriter(EntryWriter):
    """For the kernel proper, which takes every buffer and then every scalar."""

    def __init__(self, variant: NumbaCudaVariant, usage: Usage) -> None:
        self._buffers: list[tuple[str, Any]] = []
        super().__init__(variant, usage)
        self.arrays = list(dict(self._buffers))
        self.signature = [kind for _, kind in self._buffers]
        self.signature += [variant.numba_type(*scalar) for scalar in self.scalars]
        names = [f"b{index}" for index in range(len(self._buffers))]
        names += [f"s{index}" for index in range(len(self.scalars))]
        self.source = f"def entry({', '.join(names)}):\n    {self._call}"

    def _array(self, name: str, given: ArrayType, writes: bool) -> str:
        self._buffers.append((name, self._array_type(name, given, writes)))
        return f"b{len(self._buffers) - 1}"

    def _scalar(self, name: str, dtype: np.dtype[Any]) -> str:
        self.scalars.append((name, dtype))
        return f"s{len(self.scalars) - 1}"
