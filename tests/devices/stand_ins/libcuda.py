"""NVIDIA's driver as a table of C functions over host memory, which notes every misuse.

Work runs only while someone asks after it, and then a step at a time on streams chosen at random,
so a missing wait shows as a wrong result. A device's addresses are none that the host can use.
"""

import bisect
import collections
import ctypes
import inspect
import itertools
import random
import struct
import threading
import time
import traceback
import types
from ctypes import c_float, c_int, c_uint, c_uint64

import numpy as np

INVALID_VALUE, OUT_OF_MEMORY, INVALID_HANDLE, NOT_READY, ILLEGAL_ADDRESS = 1, 2, 400, 600, 700
_NAMES = {2: b"CUDA_ERROR_OUT_OF_MEMORY", 700: b"CUDA_ERROR_ILLEGAL_ADDRESS"}
_ATTRIBUTES = {2: 1024, 3: 1024, 4: 64, 5: 2**31 - 1, 6: 65535, 7: 65535, 97: 48 * 1024}
_FIRST_ADDRESS, _FIRST_HANDLE, _LEGACY_STREAM, _UNIFIED = 2**56, 2**40, 1, 4
_ROWS, _KERNEL_NODE = struct.Struct("NNiPPPN" * 2 + "NN"), struct.Struct("P7IPP")
# These need no current context.
_ANYWHERE = (
    "cuInit",
    "cuDevice",
    "cuCtxP",
    "cuCtxSet",
    "cuGetError",
    "cuPointer",
    "cuEventQ",
    "cuEventEl",
)


class CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Thing(types.SimpleNamespace):
    """A context, stream, event, function, graph or block of memory."""

    __eq__, __hash__ = object.__eq__, object.__hash__


def _put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


def _unpack(layout, address):
    return layout.unpack(ctypes.string_at(address, layout.size))


def _host_bytes(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


class Cuda:
    """A parameter of a C function has 64 bits, unless it is annotated."""

    def __init__(self, gpus, capacity):
        self.misuses, self.calls, self.refusals = [], collections.Counter(), {}
        self.things, self.blocks, self.pinned, self.streams = {}, {}, {}, []
        self.pageable_copies, self.capacity = 0, capacity
        # Beyond this many bytes, another process has often taken the rest.
        self.certain = capacity
        self._random, self._lock = random.Random(0), threading.RLock()
        self._thread, self._handles = threading.local(), itertools.count(_FIRST_HANDLE)
        self._next_address, self._old_addresses = _FIRST_ADDRESS, collections.defaultdict(list)
        self.contexts = [self.new("context", index=i, peers=set(), fault=0) for i in range(gpus)]
        for context in self.contexts:
            context.legacy = self.new_stream(context)
        names = [name for name in dir(self) if name[:2] == "cu" and name[2].isupper()]
        self._callbacks = {name: self._callback(name) for name in names}

    def library(self, name="libcuda.so.1"):
        """As from `ctypes.CDLL`, its functions do not know their parameters."""
        functions = {}
        for name, callback in self._callbacks.items():
            functions[name] = ctypes.cast(callback, ctypes.CFUNCTYPE(c_int))
            functions[name].argtypes = None
        return types.SimpleNamespace(**functions)

    def _callback(self, name):
        parameters = inspect.signature(getattr(self, name)).parameters.values()
        kinds = [c_uint64 if p.annotation is p.empty else p.annotation for p in parameters]
        return ctypes.CFUNCTYPE(c_int, *kinds)(lambda *args: self.status_of(name, *args))

    def status_of(self, name, *args):
        try:
            return self.call(name, *args) or 0
        except CudaError as error:
            return error.status

    def call(self, name, *args):
        with self._lock:
            self.calls[name] += 1
            try:
                if status := 0 if name.startswith(_ANYWHERE) else self.context.fault:
                    raise CudaError(status)
                if name in self.refusals:
                    raise CudaError(self.refusals[name])
                return getattr(self, name)(*args)
            except CudaError:
                raise
            except Exception:
                self.misuses.append(f"{name}{args}\n{traceback.format_exc()}")
                raise CudaError(INVALID_VALUE) from None

    def new(self, kind, **fields):
        thing = Thing(kind=kind, handle=next(self._handles), **fields)
        self.things[thing.handle] = thing
        return thing

    def find(self, kind, handle, *, anywhere=False):
        if kind == "stream" and handle <= _LEGACY_STREAM:
            return self.context.legacy
        thing = self.things[handle]
        assert thing.kind == kind
        assert anywhere or thing.context is self.context, f"the {kind} is of another context"
        return thing

    def count(self, kind):
        return sum(thing.kind == kind for thing in list(self.things.values()))

    # Devices and contexts

    @property
    def _stack(self):
        return self._thread.__dict__.setdefault("stack", [])

    @property
    def context(self):
        assert self._stack, "no context is current"
        return self._stack[-1]

    def cuInit(self, flags: c_uint):
        assert not flags

    def cuDeviceGet(self, device, index: c_int):
        _put(device, self.contexts[index].index, c_int)

    def cuDeviceGetUuid_v2(self, uuid, device: c_int):
        _put(uuid, device + 1)

    def cuDeviceGetAttribute(self, value, attribute: c_int, device: c_int):
        _put(value, _ATTRIBUTES[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, context, device: c_int):
        _put(context, self.contexts[device].handle)

    def cuCtxPushCurrent_v2(self, context):
        self._stack.append(self.find("context", context, anywhere=True))

    def cuCtxSetCurrent(self, context):
        self._stack[-1:] = [self.find("context", context, anywhere=True)]

    def cuCtxPopCurrent_v2(self, context):
        _put(context, self._stack.pop().handle)

    def cuCtxEnablePeerAccess(self, peer, flags: c_uint):
        self.context.peers.add(self.find("context", peer, anywhere=True))

    def cuCtxSynchronize(self):
        for stream in [each for each in self.streams if each.context is self.context]:
            self.cuStreamSynchronize(stream.handle)

    def cuGetErrorName(self, status: c_int, name):
        if status in _NAMES:
            _put(name, _NAMES[status], ctypes.c_char_p)

    def cuGetErrorString(self, status: c_int, text):
        return INVALID_VALUE

    # Streams and events

    def new_stream(self, context=None):
        context, speed = context or self.context, self._random.choice([1, 10, 100])
        queue = collections.deque()
        stream = self.new("stream", context=context, queue=queue, speed=speed, capture=None)
        self.streams.append(stream)
        return stream

    def enqueue(self, stream, run=lambda: None, uses=(), may_run=lambda: True):
        with self._lock:
            uses = [block for block in uses if block]
            work = Thing(run=run, uses=uses, may_run=may_run, context=stream.context, ended=0)
            for block in work.uses:
                block.users += 1
            stream.queue.append(work)
            return work

    def _step(self):
        ready = [each for each in self.streams if each.queue and each.queue[0].may_run()]
        if not ready:
            return False
        (stream,) = self._random.choices(ready, [each.speed for each in ready])
        work = stream.queue.popleft()
        if not self._random.randrange(50):
            stream.speed = self._random.choice([1, 10, 100])
        try:
            if not stream.context.fault:
                work.run()
        except IndexError:
            stream.context.fault = ILLEGAL_ADDRESS
        for block in work.uses:
            block.users -= 1
        work.ended = time.monotonic_ns()
        return True

    def _has_ended(self, work, steps):
        while work and not work.ended and steps and self._step():
            steps -= 1
        if work and work.context.fault:
            raise CudaError(work.context.fault)
        return not work or work.ended

    def _finish(self, work):
        while not self._has_ended(work, -1):
            self._lock.release()
            time.sleep(0.001)
            self._lock.acquire()

    def _query(self, work):
        return 0 if self._has_ended(work, self._random.choice([0, 2, 30])) else NOT_READY

    def _last(self, handle):
        stream = self.find("stream", handle)
        return stream.queue[-1] if stream.queue else None

    def cuStreamQuery(self, stream):
        return self._query(self._last(stream))

    def cuStreamSynchronize(self, stream):
        if self.find("stream", stream).capture is not None:
            raise CudaError(900)
        self._finish(self._last(stream))

    def cuStreamWaitEvent(self, stream, event, flags: c_uint):
        work = self.find("event", event, anywhere=True).work
        assert work, "the event has never been recorded"
        self.enqueue(self.find("stream", stream), may_run=lambda: work.ended)

    def cuEventCreate(self, event, flags: c_uint):
        _put(event, self.new("event", context=self.context, work=None).handle)

    def cuEventDestroy_v2(self, event):
        del self.things[self.find("event", event).handle]

    def cuEventRecord(self, event, stream):
        self.find("event", event).work = self.enqueue(self.find("stream", stream))

    def cuEventQuery(self, event):
        return self._query(self.find("event", event, anywhere=True).work)

    def cuEventSynchronize(self, event):
        self._finish(self.find("event", event).work)

    def cuEventElapsedTime(self, milliseconds, start, end):
        first, last = (self.find("event", each, anywhere=True).work for each in (start, end))
        if not (first and last):
            return INVALID_HANDLE
        assert first.context is last.context
        if self._query(last) or not first.ended:
            return NOT_READY
        return _put(milliseconds, (last.ended - first.ended) / 1e6, c_float)

    # Memory

    def used(self, context):
        blocks = [block for block in list(self.blocks.values()) if block.context is context]
        return sum(block.bytes.size for block in blocks if not hasattr(block, "is_users"))

    def cuMemGetInfo_v2(self, free, total):
        _put(free, self.capacity - self.used(self.context))
        _put(total, self.capacity)

    def cuMemAlloc_v2(self, result, nbytes):
        assert nbytes
        wanted = self.used(self.context) + nbytes
        if wanted > self.capacity or (wanted > self.certain and self._random.random() < 0.3):
            raise CudaError(OUT_OF_MEMORY)
        if self._old_addresses[nbytes]:
            address = self._old_addresses[nbytes].pop()
        else:  # Blocks may touch, as they do on a GPU.
            address = self._next_address
            self._next_address += -(-nbytes // 256) * 256
        contents = np.full(nbytes, 0xCD, np.uint8)
        self.blocks[address] = Thing(address=address, bytes=contents, context=self.context, users=0)
        _put(result, address)

    def cuMemFree_v2(self, address):
        block = self.blocks.pop(address)
        assert block.context is self.context and not block.users, "the memory is in use"
        self._old_addresses[block.bytes.size].append(address)

    def cuMemFreeAsync(self, address, stream):
        self.cuStreamSynchronize(stream)
        self.cuMemFree_v2(address)

    def cuMemHostAlloc(self, result, nbytes, flags: c_uint):
        contents = np.empty(nbytes, np.uint8)
        self.cuMemHostRegister_v2(contents.ctypes.data, nbytes, flags)
        self.pinned[contents.ctypes.data].bytes = contents
        _put(result, contents.ctypes.data)

    def cuMemHostRegister_v2(self, address, nbytes, flags: c_uint):
        assert flags == 1, "other contexts would take it for pageable"
        if self._block_at(address) or self._block_at(address + nbytes - 1):
            raise CudaError(712)
        contents = _host_bytes(address, nbytes)
        self.pinned[address] = Thing(address=address, bytes=contents, context=None, users=0)

    def cuMemHostUnregister(self, address):
        block = self.pinned.pop(address)
        assert not block.users, "the memory is in use"

    def cuPointerGetAttribute(self, result, attribute: c_int, address):
        if not (block := self._block_at(address)):
            return INVALID_VALUE
        return _put(result, block.context.index if block.context else 0, c_int)

    def _block_at(self, address):
        blocks = self.blocks if address >= _FIRST_ADDRESS else self.pinned
        starts = sorted(blocks)
        block = blocks[starts[at - 1]] if (at := bisect.bisect(starts, address)) else None
        return block if block and address < block.address + block.bytes.size else None

    def memory(self, address, nbytes=None):
        """Return a block, or None if it is pageable, and its bytes from an address on."""
        if not (block := self._block_at(address)):
            assert nbytes and 0 < address < _FIRST_ADDRESS, "no such memory is allocated"
            assert not self._block_at(address + nbytes - 1), "it is partly pinned"
            return None, _host_bytes(address, nbytes)
        contents = block.bytes[address - block.address :][:nbytes]
        assert nbytes in (None, contents.size), "it goes past the end of its allocation"
        return block, contents

    # Copies and kernels. A node of a graph is a function that enqueues one on a stream.

    def send(self, handle, node):
        stream = self.find("stream", handle)
        node(stream) if stream.capture is None else stream.capture.append(node)

    def copy_rows(self, target, target_pitch, source, source_pitch, width, height, stream):
        def rows(address, pitch):
            assert 0 < width <= pitch < 2**31 or height == 1
            block, contents = self.memory(address, (height - 1) * pitch + width)
            if block and block.context not in (None, self.context):
                assert block.context in self.context.peers, "peer access is not enabled"
            return block, np.ndarray((height, width), np.uint8, contents, 0, (pitch, 1))

        def node(stream):
            (giver, old), (taker, new) = rows(source, source_pitch), rows(target, target_pitch)
            self.pageable_copies += not (giver and taker)
            old = old if giver else old.copy()
            work = self.enqueue(stream, lambda: np.copyto(new, old), [giver, taker])
            self._finish(None if taker else work)

        self.send(stream, node)

    def cuMemcpyAsync(self, target, source, nbytes, stream):
        self.copy_rows(target, nbytes, source, nbytes, nbytes, 1, stream)

    def cuMemcpy2DAsync_v2(self, description, stream):
        words = _unpack(_ROWS, description)
        assert words[:4] == words[7:11] == (0, 0, _UNIFIED, 0)
        self.copy_rows(words[11], words[13], words[4], words[6], *words[14:], stream)

    def _kernel_node(self, handle, grid, block, pointers):
        function, threads, values = self.find("function", handle), np.prod([*grid, *block]), {}
        assert threads and np.prod(block) <= 1024
        for index, (name, dtype, is_pointer) in enumerate(function.parameters):
            at, dtype = c_uint64.from_address(pointers + 8 * index).value, np.dtype(dtype)
            held = np.dtype(np.uint64) if is_pointer else dtype
            values[name] = _host_bytes(at, held.itemsize).view(held)[0]

        def node(stream):
            args, uses = dict(values), []
            for name, dtype, is_pointer in function.parameters:
                if is_pointer:
                    block, contents = self.memory(int(values[name]))
                    assert block.context in (None, stream.context), "it is another GPU's memory"
                    size = np.dtype(dtype).itemsize
                    assert not values[name] % size, "it is misaligned"
                    args[name] = contents[: contents.size // size * size].view(dtype)
                    uses.append(block)
            self.enqueue(stream, lambda: function.run(np.arange(threads), args), uses)

        return node

    def cuLaunchKernel(
        self, function, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream, pointers, extra,
    ):  # fmt: skip
        assert not extra
        self.send(stream, self._kernel_node(function, (gx, gy, gz), (bx, by, bz), pointers))

    def _new_graph(self, result, kind, nodes):
        _put(result, self.new(kind, context=self.context, nodes=list(nodes)).handle)

    def cuGraphCreate(self, graph, flags: c_uint):
        self._new_graph(graph, "graph", [])

    def cuGraphAddKernelNode(self, node, graph, earlier, count, parameters):
        function, *sizes, _, pointers, _ = _unpack(_KERNEL_NODE, parameters)
        made = self._kernel_node(function, sizes[:3], sizes[3:], pointers)
        self.find("graph", graph).nodes.append(made)

    def cuGraphAddChildGraphNode(self, node, graph, earlier, count, child):
        self.find("graph", graph).nodes += self.find("graph", child).nodes

    def cuGraphGetNodes(self, graph, nodes, count):
        _put(count, len(self.find("graph", graph).nodes))

    def cuGraphNodeGetType(self, node, kind):
        _put(kind, 0, c_int)

    def cuStreamBeginCapture_v2(self, stream, mode: c_int):
        self.find("stream", stream).capture = []

    def cuStreamEndCapture(self, handle, graph):
        stream = self.find("stream", handle)
        self._new_graph(graph, "graph", stream.capture)
        stream.capture = None

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        self._new_graph(executable, "executable", self.find("graph", graph).nodes)

    def cuGraphLaunch(self, executable, stream):
        for node in self.find("executable", executable).nodes:
            self.send(stream, node)

    def cuGraphDestroy(self, graph):
        del self.things[self.find("graph", graph, anywhere=True).handle]

    def cuGraphExecDestroy(self, executable):
        del self.things[self.find("executable", executable).handle]
