"""The data of a rerun: copies of the inputs, or stand-ins, and handles on them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from workbench.basics.boxes import slabs, slices, whole
from workbench.basics.values import Value
from workbench.codelets.python.late import replaced
from workbench.codelets.python.values import by_value
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle
from workbench.data.store import Store
from workbench.devices.sources.source import Source
from workbench.errors import RerunError
from workbench.execution.executor import Executor
from workbench.modes import Array, Mode
from workbench.runs.reruns.contents import at_rest, has_integers
from workbench.runs.reruns.program import NUMBERS, Contents, Data, Program, ValueOf


def missing_inputs(program: Program) -> list[str]:
    """Return the names of the arrays that a kernel reads, and whose values were not all kept."""
    numbered = enumerate(program.arrays)
    missing = {index for index, data in numbered if data.initial is None and data.source is None}
    for event in program.events:
        if event.action == "acquire" and event.values is None:
            missing.add(program.regions[event.region].array)
    read = {program.regions[region].array for region in _regions_read(program)} if missing else ()
    return [repr(program.arrays[index].name) for index in sorted(missing) if index in read]


def _regions_read(program: Program) -> Iterator[int]:
    for series in program.series:
        parameters, columns = program.codelets[series.codelet].parameters, series.words().T[3:]
        for parameter, kind, column in zip(parameters, series.kinds, columns, strict=True):
            for word in np.unique(column).tolist() if parameter.mode and kind != "tasks" else ():
                if kind == "composite":  # Even as wb.W it may have buffers that are only read.
                    yield from program.composites[word][1].values()
                elif parameter.mode and parameter.mode.reads:
                    yield from program.lists[word] if kind == "list" else [word]


def starting_values(data: Data) -> Contents:
    """Return an array's recorded values, or else a stand-in: its present values, or zeros."""
    contents = [] if data.is_file else data.initial
    # An index or a count that the program has moved on may be out of range from the start.
    if contents is None and not (data.written and has_integers(data.dtype)):
        contents = data.look_up()
    if contents is None:
        return [(whole(data.shape), np.broadcast_to(np.zeros((), data.dtype), data.shape))]
    return contents


class Arrays:
    """It registers an array at its first use. With no `values`, it serves only to give types."""

    def __init__(self, executor: Executor, program: Program, values: list[Contents] | None) -> None:
        self._registry, self._program = executor.registry, program
        self._files_node = executor.files_node
        self._limit = executor.machine.nodes[0].limit
        self.outputs: dict[int, Contents] = {}
        self.task_for: Callable[[ValueOf], object] = lambda _: Value()
        self._ready: dict[int, Array] = {}
        self._roots: dict[int, Handle] = {}
        self._regions = _Made(self._make_region)
        self._composites = _Made(self._make_composite)
        # The regions and composites that keep each array's handle alive.
        self._users: dict[int, list[tuple[_Made, int]]] = {}
        for index, contents in enumerate(values or ()):
            self._prepare(index, program.arrays[index], contents)

    def _prepare(self, index: int, data: Data, contents: Contents) -> None:
        if data.is_file:
            self._roots[index] = self._for_file(data)
        elif not data.blank:
            array = np.zeros(data.shape, data.dtype, "F" if data.fortran else "C")
            self._ready[index] = array
        for box, values in contents:
            if not data.blank:
                array[slices(box)] = values
                continue
            # In slabs, an array that is larger than the host's limit fits too.
            root, most = self._root(index), self._limit // 2 if self._limit else values.nbytes
            for part in slabs(box, data.dtype.itemsize, most):
                with Handle(self._registry, root._store, root, part).acquire(Mode.W) as view:
                    view[...] = values[slices(part, box)]

    def _for_file(self, data: Data) -> Handle:
        """A rerun never writes the user's file. Zeros stand in for one that it could have."""
        if data.source is None:
            root = self._registry.empty(data.shape, data.dtype, data.name)
            root._store.constant = np.zeros((), data.dtype)
            return root
        source = Source(data.source, "r")
        if (source.shape, source.dtype) != (data.shape, data.dtype):
            raise RerunError(f"{source.title} has another shape or dtype by now. Record it again.")
        return self._registry.open(source, data.name, self._files_node())

    def _root(self, index: int) -> Handle:
        if index not in self._roots:
            data = self._program.arrays[index]
            if index in self._ready:
                root = self._registry.register(self._ready.pop(index), data.name)
            else:
                root = self._registry.empty(data.shape, data.dtype, data.name)
            root._store.origin = data.origin or root._store.origin
            if data.final is not None:
                root._store.on_release.append(partial(_keep, self.outputs, index))
            self._roots[index] = root
        return self._roots[index]

    def _make_region(self, number: int) -> Handle:
        index, box, axes = self._program.regions[number]
        root = self._root(index)
        self._users.setdefault(index, []).append((self._regions, number))
        if (box, axes) == (root._box, root._axes):
            return root
        return Handle(self._registry, root._store, root, box, axes)

    def _make_composite(self, number: int) -> CompositeHandle:
        outline, regions = self._program.composites[number]
        handles = {key: self._regions[region] for key, region in regions.items()}
        for region in regions.values():
            self._users[self._program.regions[region].array].append((self._composites, number))
        return CompositeHandle._around(outline, self._registry, handles)

    def region(self, number: int) -> Handle:
        handle: Handle = self._regions[number]
        return handle

    def reader(self, kind: str) -> Callable[[Any], Any]:
        """Return what makes an argument of this kind from its word."""
        program, regions = self._program, self._regions
        readers: dict[str, Callable[[Any], Any]] = {
            **NUMBERS,
            "region": regions.__getitem__,
            "composite": self._composites.__getitem__,
            "list": lambda word: [regions[number] for number in program.lists[word]],
            "value": lambda word: by_value(program.values[word]),
            "tasks": lambda word: replaced(program.values[word], self.task_for, ValueOf),
        }
        return readers[kind]

    def drop(self, number: int) -> None:
        """Let go of the array of a region."""
        index = self._program.regions[number].array
        for made, key in self._users.pop(index, ()):
            made.pop(key, None)
        self._roots.pop(index, None)

    def clear(self) -> None:
        for held in (self._regions, self._composites, self._roots, self._ready):
            held.clear()


class _Made(dict[int, Any]):
    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make = make

    def __missing__(self, key: int) -> Any:
        made = self[key] = self._make(key)
        return made


def _keep(outputs: dict[int, Contents], index: int, store: Store) -> None:
    outputs[index] = at_rest(store)
