"""Running one variant on one device, on copies of a call's arguments."""

import statistics
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codelets.calling.arguments import arrays_in
from workbench.codelets.calling.binding import bind
from workbench.codelets.calling.caller import Caller
from workbench.codelets.options import Options
from workbench.codelets.parallel.translated import with_translations
from workbench.codelets.variant import Variant
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle
from workbench.data.registered_memory import view_key
from workbench.devices.remote.device import RemoteDevice
from workbench.devices.remote.places import variant_kind
from workbench.execution.arrays.holds import unwritten
from workbench.execution.arrays.registry import Registry
from workbench.execution.executor import Executor
from workbench.execution.topology import Topology
from workbench.modes import Array, Mode


@dataclass(frozen=True)
class Trial:
    """`on` is None if the runtime has no device for the variant."""

    variant: Variant
    on: str | None

    @property
    def name(self) -> str:
        words = [self.variant.target, self.variant.label, self.on and f"on {self.on}"]
        return " ".join(filter(None, words))

    @property
    def is_remote(self) -> bool:
        return self.on is not None and self.on.startswith("remote")

    def absence(self) -> str:
        return f"The runtime has no {self.variant.kind} worker."


def trials(variants: Sequence[Variant], machine: Topology) -> Iterator[Trial]:
    """Yield each variant on each make of device. A cluster serves for kinds that are not here."""
    # The first is the reference, which should be what the user wrote.
    for variant in sorted(with_translations(variants), key=lambda each: each not in variants):
        here: dict[str, str] = {"": "cpu"} if variant.kind == "cpu" and machine.cpus else {}
        far: dict[str, str] = {}
        for _, device in machine.present():
            if variant_kind(device) == variant.kind:
                places = far if isinstance(device, RemoteDevice) else here
                places.setdefault(device.hardware, device.name)
        names: Sequence[str | None] = list((here or far).values())
        yield from (Trial(variant, on) for on in names or [None])


class Inputs:
    """The values of a call's arguments, from which any number of fresh copies can be made."""

    def __init__(
        self, caller: Caller, args: Sequence[Any], kwargs: Mapping[str, Any], executor: Executor
    ) -> None:
        self._caller, self._values = caller, bind(caller.name, caller.parameters, args, kwargs)
        caller._find_plain_arrays(self._values, executor)
        # The contents of each array that is read, by the `id` of its handle or of itself.
        self._contents: dict[int, Array] = {}
        for _, array, mode in self._arrays(self._values):
            if not mode.reads:
                continue
            source = executor.registry.find(array) if isinstance(array, np.ndarray) else array
            if source is not None and not source._store.state(source._box)[1]:
                raise unwritten(source)
            self._contents[id(array)] = array if source is None else source.read()

    def results(self, trial: Trial, executor: Executor) -> dict[str, Array]:
        """Run a variant, and return what it has written, by name."""
        values = self._copies(executor.registry)
        self._alone(trial, executor).submit(Options(trial.on), values, {}).wait()
        written = (each for each in self._arrays(values) if each[2] not in (Mode.R, Mode.Scratch))
        return {name: handle.read() for name, handle, _ in written}

    def seconds(self, trial: Trial, executor: Executor, repeats: int) -> float:
        """Return the median time, of runs that each start from the same values."""
        caller, samples = self._alone(trial, executor), []
        for _ in range(1 + repeats):  # The first may compile.
            values = self._copies(executor.registry)
            caller.prepare(Options(trial.on), values, {}, executor)
            for _, handle, mode in self._arrays(values):
                if mode is Mode.W:  # The kernel would pay for the first use of new memory.
                    with handle.acquire(mode) as array:
                        array[...] = np.zeros((), array.dtype)
                    handle.prefetch(trial.on or "cpu")
            (task := caller.submit(Options(trial.on), values, {})).wait()
            samples.append((task._column("end") - task._column("start")) * 1e-9)
        return statistics.median(samples[1:])

    def _alone(self, trial: Trial, executor: Executor) -> Caller:
        return Caller(self._caller.name, self._caller.parameters, [trial.variant], executor)

    def _arrays(self, values: Sequence[Any]) -> Iterator[tuple[str, Any, Mode]]:
        for parameter, value in zip(self._caller.parameters, values, strict=True):
            yield from arrays_in(parameter, value)

    def _copies(self, registry: Registry) -> list[Any]:
        """Return the arguments with new handles, which have the same offsets and overlaps."""
        wholes: dict[Hashable, Handle] = {}

        def copy(name: str, given: Handle | Array) -> Handle:
            like = given._store if isinstance(given, Handle) else given
            key = view_key(like) if isinstance(like, np.ndarray) else like
            if key not in wholes:  # Only what is written of it takes memory.
                wholes[key] = registry.empty(like.shape, like.dtype, name)
            twin = wholes[key]
            if isinstance(given, Handle):
                twin._store.origin = given._store.origin
                twin = Handle(twin._registry, twin._store, twin, given._box, given._axes)
            if (contents := self._contents.get(id(given))) is not None:
                with twin.acquire(Mode.W) as array:
                    array[...] = contents
            return twin

        made = {id(array): copy(name, array) for name, array, _ in self._arrays(self._values)}
        copies = []
        for parameter, value in zip(self._caller.parameters, self._values, strict=True):
            if isinstance(value, CompositeHandle):
                handles = {key: made[id(part)] for key, part in value._handles.items()}
                value = CompositeHandle._around(value._outline(), registry, handles)
            elif parameter.is_list:
                value = [made[id(item)] for item in value]
            copies.append(made.get(id(value), value))
        return copies
