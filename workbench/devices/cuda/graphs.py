"""Turning consecutive launches into CUDA graphs.

Each graph is a chain, which CUDA runs faster than any other shape. C kernels are added as nodes.
Python code is run once under stream capture, and what it enqueued becomes a child graph. Code that
waits, copies to or from the host, or raises cannot be captured, and is left out.
"""

import contextlib
import ctypes
import struct
import sys
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from ctypes import byref, c_int, c_size_t, c_ulonglong, c_void_p
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias, cast

import cupy
import numpy as np

from workbench.devices.base import (
    SCRATCH_BYTES,
    Buffer,
    Driver,
    Ended,
    Fence,
    Kernel,
    Scratch,
    Window,
)
from workbench.devices.cuda import buffers as cuda_buffers
from workbench.devices.cuda import libcuda
from workbench.devices.cuda.libcuda import check
from workbench.devices.cuda.port import dimensions
from workbench.devices.launch_limits import Geometry
from workbench.engine.constants import Lane

_Launcher: TypeAlias = Callable[[Driver, Sequence[Buffer]], Fence]
# Takes the new node, the graph, the nodes to follow and their count, and returns a status.
_AddNode: TypeAlias = Callable[[Any, c_void_p, Any, c_size_t], int]

# Data that is evicted often comes back to one of a few addresses.
_KEPT = 4
# CUDA_KERNEL_NODE_PARAMS: the function, grid, block, shared bytes, arguments and `extra`.
_KERNEL_NODE = struct.Struct("P7IPP")
# With this mode of capture, memory can be allocated meanwhile.
_RELAXED = 2
# Kernels, copies, fills and empty nodes. CuPy itself refuses to capture a copy with the host.
_HARMLESS_NODES = {0, 1, 2, 5}
# CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY: without it, the first launches on a stream of
# another priority are slower.
_OWN_PRIORITY = 8


class Graph:
    """Some launches, ready to be enqueued at once. `needs` is what they use beside buffers."""

    def __init__(
        self, handle: c_void_p, calls: int, context: libcuda.Context, needs: object
    ) -> None:
        self.handle, self.calls = cast(int, handle.value), calls
        self._launch = libcuda.library().slow.cuGraphLaunch
        weakref.finalize(self, _destroy, handle, context, needs).atexit = False

    def launch(self, driver: Driver) -> Fence:
        return driver.call(self._enqueue, [], in_turn=True)

    def _enqueue(self) -> None:
        stream = c_void_p(cupy.cuda.get_current_stream().ptr)
        check(self._launch(c_void_p(self.handle), stream))


def _destroy(handle: c_void_p, context: libcuda.Context, needs: object) -> None:
    with contextlib.suppress(RuntimeError), context:
        libcuda.library().slow.cuGraphExecDestroy(handle)


class Graphs:
    """The graphs for one sequence of launchers, which all get the same buffers."""

    def __init__(self, launchers: Sequence[_Launcher], *, has_python: bool) -> None:
        self._launchers = launchers
        # Python code runs once as usual first, since what it compiles or keeps then must be real.
        self._is_warm = not has_python
        self._left_out: set[_Launcher] = set()
        self._kept: OrderedDict[Hashable, dict[int, Graph]] = OrderedDict()

    def for_buffers(self, buffers: Sequence[Buffer]) -> dict[int, Graph]:
        """Return the graphs by the index of their first launcher. The rest must be called."""
        if not self._is_warm:
            self._is_warm = True
            return {}
        views = [(b.buffer, b.strides) if isinstance(b, Window) else (b, ()) for b in buffers]
        key, context = tuple([(b.address, strides) for b, strides in views]), views[0][0].context
        if key not in self._kept:
            with contextlib.closing(_Builder(context)) as builder, context:
                self._kept[key] = dict(self._build(builder, buffers))
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return self._kept[key]

    def _build(self, builder: "_Builder", buffers: Sequence[Buffer]) -> Iterator[tuple[int, Graph]]:
        nodes: dict[_Launcher, list[_AddNode]] = {}
        for launcher in dict.fromkeys(self._launchers):
            if launcher not in self._left_out:
                try:
                    nodes[launcher] = builder.nodes_of(launcher, buffers)
                except BaseException:  # If it is the call's own fault, calling it will tell.
                    self._left_out.add(launcher)
        first = 0
        for fits, stretch in groupby(self._launchers, nodes.__contains__):
            keys = list(stretch)
            if fits and (handle := _instantiate([add for key in keys for add in nodes[key]])):
                yield first, Graph(handle, len(keys), builder.context, builder.needs)
            first += len(keys)


def _instantiate(nodes: Sequence[_AddNode]) -> c_void_p | None:
    """Return the chain of `nodes` in its executable form, or None if CUDA refuses it."""
    cuda, graph, handle = libcuda.library().slow, c_void_p(), c_void_p()
    node, previous, count = c_void_p(), c_void_p(), c_size_t(0)
    check(cuda.cuGraphCreate(byref(graph), 0))
    try:
        for add in nodes:
            if add(byref(node), graph, byref(previous) if count else None, count):
                return None
            previous.value, count.value = node.value, 1
        refused = cuda.cuGraphInstantiateWithFlags(byref(handle), graph, c_ulonglong(_OWN_PRIORITY))
        return None if refused else handle
    finally:
        cuda.cuGraphDestroy(graph)


class _Builder:
    """Stands for the driver, and notes what launchers ask of it."""

    def __init__(self, context: libcuda.Context) -> None:
        self.context, self._cuda = context, libcuda.library().slow
        self._nodes: list[_AddNode] = []
        self._children: list[c_void_p] = []
        self._arguments: list[object] = []
        self._stream: Any = None
        self._scratch: Any = None
        # A graph uses its temporaries at every launch, so nothing else may be given them.
        self._pool = cupy.cuda.MemoryPool()
        self.needs: list[object] = [self._pool]

    def nodes_of(self, launcher: _Launcher, buffers: Sequence[Buffer]) -> list[_AddNode]:
        self._nodes = []
        launcher(cast(Driver, self), buffers)
        return self._nodes

    def launch(self, kernel: Kernel, args: Sequence[Any], geometry: Geometry) -> Fence:
        if any(isinstance(each, Scratch) for each in args):
            self._scratch = self._scratch or self._pool.malloc(SCRATCH_BYTES)
            self.needs.append(self._scratch)
            args = [np.uintp(self._scratch.ptr) if isinstance(a, Scratch) else a for a in args]
        values = [np.array(a if isinstance(a, np.generic) else np.uintp(a.address)) for a in args]
        pointers = np.array([value.ctypes.data for value in values], np.uintp)
        self._arguments.append((values, pointers))
        sizes = (*dimensions(geometry), geometry.shared)
        parameters = _KERNEL_NODE.pack(kernel.function, *sizes, pointers.ctypes.data, 0)
        self._nodes.append(partial(_add, self._cuda.cuGraphAddKernelNode, parameters))
        return Ended(0, 0)

    def copy(self, source: Window, target: Window, lane: Lane) -> Fence:
        return self.call(lambda: cuda_buffers.enqueue_copy(source, target, self._stream.ptr), [])

    def call(
        self, function: Callable[..., object], windows: Sequence[Window], *, in_turn: bool = False
    ) -> Fence:
        self._stream = self._stream or cupy.cuda.Stream(non_blocking=True)
        stream, child = c_void_p(self._stream.ptr), c_void_p()
        with self._stream, cupy.cuda.using_allocator(self._pool.malloc):
            arrays = list(map(cuda_buffers.as_array, windows))
            check(self._cuda.cuStreamBeginCapture_v2(stream, _RELAXED))
            try:
                function(*arrays)
            finally:
                status = self._cuda.cuStreamEndCapture(stream, byref(child))
                self._children += [child] if child else []
        check(status)
        if not (kinds := self._kinds_of_nodes(child)) <= _HARMLESS_NODES:
            raise TypeError("A graph cannot repeat what this code has enqueued.")
        if "cupy.cuda.cufft" in sys.modules:  # The cache of plans would free those that it uses.
            self.needs += [entry.plan for _, entry in cupy.fft.config.get_plan_cache()]
        if kinds:
            self._nodes.append(partial(_add, self._cuda.cuGraphAddChildGraphNode, child))
        return Ended(0, 0)

    def _kinds_of_nodes(self, graph: c_void_p) -> set[int]:
        count, kind, kinds = c_size_t(), c_int(), set()
        check(self._cuda.cuGraphGetNodes(graph, None, byref(count)))
        nodes = (c_void_p * count.value)()
        if count:
            check(self._cuda.cuGraphGetNodes(graph, nodes, byref(count)))
        for node in nodes:
            check(self._cuda.cuGraphNodeGetType(c_void_p(node), byref(kind)))
            kinds.add(kind.value)
        return kinds

    def close(self) -> None:
        for child in self._children:
            self._cuda.cuGraphDestroy(child)


def _add(add: Callable[..., int], content: bytes | ctypes.c_void_p, *where: object) -> int:
    return add(*where, content)
