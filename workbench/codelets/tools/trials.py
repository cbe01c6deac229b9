"""Running one variant on one device, on copies of a call's arguments."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.codelets.calling.binding import bind
from workbench.codelets.calling.caller import Caller
from workbench.codelets.options import Options
from workbench.codelets.variant import Variant
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle
from workbench.data.loans import view_key
from workbench.devices.remote.device import RemoteDevice
from workbench.devices.remote.places import variant_kind
from workbench.execution.arrays.holds import unwritten
from workbench.execution.executor import Executor
from workbench.execution.tasks.task import Task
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

    def caller(self, whole: Caller, executor: Executor) -> Caller:
        return Caller(whole.name, whole.parameters, [self.variant], executor)

    def absence(self) -> str:
        return f"The runtime has no {self.variant.kind} worker."


def trials(variants: Sequence[Variant], executor: Executor) -> Iterator[Trial]:
    """Yield each variant on each make of device. A cluster serves for kinds that are not here."""
    for variant in variants:
        here: dict[str, str] = {"": "cpu"} if variant.kind == "cpu" and executor.cpus else {}
        far: dict[str, str] = {}
        for _, device in executor.machine.present():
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
        self._parameters = caller.parameters
        self._values = bind(caller.name, self._parameters, args, kwargs)
        caller._find_plain_arrays(self._values, executor)
        # The contents of each array that is read, by the `id` of its handle or of itself.
        self._contents: dict[int, Array] = {}
        for _, array, mode in self.arrays(self._values):
            if not mode.reads:
                continue
            source = executor.custody.find(array) if isinstance(array, np.ndarray) else array
            if source is not None and not source._store.state(source._box)[1]:
                raise unwritten(source)
            self._contents[id(array)] = array if source is None else source.read()

    def arrays(self, values: Sequence[Any]) -> Iterator[tuple[str, Any, Mode]]:
        """Yield the name, the handle or array, and the mode of all the data among `values`."""
        for parameter, value in zip(self._parameters, values, strict=True):
            name, mode = parameter.name, parameter.mode or Mode.R
            if parameter.is_list:
                yield from ((f"{name}[{index}]", item, mode) for index, item in enumerate(value))
            elif isinstance(value, CompositeHandle):
                for key, part in value._handles.items():
                    yield f"{name}.{key}", part, Mode.R if key in value._value.read_only else mode
            elif parameter.mode or isinstance(value, Handle):
                yield name, value, mode

    def copies(self, executor: Executor) -> list[Any]:
        """Return the arguments with new handles, which have the same offsets and overlaps."""
        wholes: dict[Hashable, Handle] = {}

        def copy(name: str, given: Handle | Array) -> Handle:
            key, like = (
                (given._store, given._store)
                if isinstance(given, Handle)
                else (view_key(given), given)
            )
            if key not in wholes:  # Only what is written of it takes memory.
                wholes[key] = executor.custody.empty(like.shape, like.dtype, name)
            twin = wholes[key]
            if isinstance(given, Handle):
                twin = Handle(twin._keeper, twin._store, twin, given._box, given._axes)
            if (contents := self._contents.get(id(given))) is not None:
                with twin.acquire(Mode.W) as array:
                    array[...] = contents
            return twin

        made = {id(array): copy(name, array) for name, array, _ in self.arrays(self._values)}
        pairs = zip(self._parameters, self._values, strict=True)
        return [
            _swapped(value, p.is_list, lambda old: made.get(id(old), old)) for p, value in pairs
        ]


def _swapped(value: Any, is_list: bool, swap: Callable[[Any], Any]) -> Any:
    if is_list:
        return [swap(item) for item in value]
    if not isinstance(value, CompositeHandle):
        return swap(value)
    handles = {key: swap(part) for key, part in value._handles.items()}
    return CompositeHandle._around(value._outline(), next(iter(handles.values()))._keeper, handles)


def run(caller: Caller, trial: Trial, values: Sequence[Any]) -> Task:
    task = caller.submit(Options(trial.on), values, {})
    task.wait()
    return task
