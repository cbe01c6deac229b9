"""Running one variant on one device, on copies of a call's arguments."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from workbench.codelets.calling.arguments import arrays_in
from workbench.codelets.calling.binding import bind
from workbench.codelets.calling.caller import Caller
from workbench.codelets.calling.recipe import Recipe
from workbench.codelets.calling.tuned import with_settings
from workbench.codelets.options import Options
from workbench.codelets.parallel.translated import with_translations
from workbench.codelets.variant import Variant
from workbench.data.composite import CompositeHandle
from workbench.data.handle import Handle
from workbench.data.registered_memory import view_key
from workbench.devices.remote.device import RemoteDevice
from workbench.devices.remote.places import is_meant, variant_kind
from workbench.errors import WorkbenchError
from workbench.execution.arrays.holds import unwritten
from workbench.execution.arrays.registry import Registry
from workbench.execution.executor import Executor
from workbench.execution.runtimes import runtime
from workbench.execution.threads import refuse_in_kernel
from workbench.execution.topology import Topology
from workbench.models.descriptions import EMULATED
from workbench.models.tunings import Setting
from workbench.modes import Array, Mode

UNTIMED = f"Timing CUDA needs a GPU, of which the times of {EMULATED} say nothing."


@dataclass(frozen=True)
class Trial:
    """`on` is None if the runtime has no device. With no `setting`, it runs as calls do."""

    variant: Variant
    on: str | None
    setting: Setting | None = None

    @property
    def name(self) -> str:
        words = [self.variant.target, self.variant.label, self.on and f"on {self.on}"]
        return " ".join(filter(None, words))

    @property
    def is_remote(self) -> bool:
        return self.on is not None and self.on.startswith("remote")

    def absence(self) -> str:
        return f"The runtime has no {self.variant.kind} worker."


def _parts(name: str, value: object) -> Iterator[tuple[str, Array]]:
    """Only numbers, text and arrays can be compared."""
    if isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{name}[{key!r}]", item)
    elif not (array := np.asarray(value)).dtype.hasobject:
        yield name, array


def idle_executor(verb: str) -> Executor:
    """Return that of the current runtime, once it has no tasks that would disturb times."""
    refuse_in_kernel(f"{verb} a codelet")
    executor = runtime()._executor
    if executor.debug or executor.engine.state.dry:
        raise WorkbenchError(
            f"With debug=True or mode='dry', times say nothing of a kernel. {verb.title()} it in "
            "an ordinary `wb.Runtime()`."
        )
    executor.wait()
    return executor


def trials(
    variants: Sequence[Variant], machine: Topology, on: str | None = None
) -> Iterator[Trial]:
    """Yield each variant on each make of device. A cluster serves for kinds that are not here."""
    # The first is the reference, which should be what the user wrote.
    for variant in sorted(with_translations(variants), key=lambda each: each not in variants):
        here: dict[str, str] = {"": "cpu"} if variant.kind == "cpu" and machine.cpus else {}
        far: dict[str, str] = {}
        for _, device in machine.present():
            is_wanted = (
                on == EMULATED if device.name == EMULATED else is_meant(device, on or device.name)
            )
            if variant_kind(device) == variant.kind and is_wanted:
                places = far if isinstance(device, RemoteDevice) else here
                places.setdefault(device.hardware, device.name)
        names: Sequence[str | None] = list((here or far).values())
        yield from (Trial(variant, on) for on in names or [None])


class _WithSetting(Caller):
    def __init__(self, setting: Setting, *args: Any) -> None:
        super().__init__(*args)
        self._setting = setting

    def recipe(self, values: Sequence[Any], options: Options, executor: Executor) -> Recipe:
        plan = self._plan(values, options, executor)
        # The durations of a whole search would crowd other models out of their file.
        tried = with_settings(plan, dict.fromkeys(plan.variants, self._setting), mark="~")
        return Recipe(tried, values, options.rules)


class Inputs:
    """The values of a call's arguments, from which any number of fresh copies can be made."""

    def __init__(
        self, caller: Caller, args: Sequence[Any], kwargs: Mapping[str, Any], executor: Executor
    ) -> None:
        self._caller, self._values = caller, bind(caller.name, caller.parameters, args, kwargs)
        caller._find_plain_arrays(self._values, executor)
        # The contents of each array that is read, by the `id` of its handle or of itself.
        self._contents: dict[int, Array] = {}
        self._callers: dict[tuple[Trial, Executor], Caller] = {}
        # The copies that timed runs share, so that what they only read stays on the device.
        self._timed: list[Any] | None = None
        for _, array, mode in self._arrays(self._values):
            if not mode.reads:
                continue
            source = executor.registry.find(array) if isinstance(array, np.ndarray) else array
            if source is not None and not source._store.state(source._box)[1]:
                raise unwritten(source)
            self._contents[id(array)] = array if source is None else source.read()

    def results(self, trial: Trial, executor: Executor) -> dict[str, Array]:
        """Run a variant, and return by name what it has written, and the parts of its value."""
        values = self._copies(executor.registry)
        value = self._alone(trial, executor).submit(Options(trial.on), values, {}).result()
        written = (each for each in self._arrays(values) if each[2] not in (Mode.R, Mode.Scratch))
        return {name: handle.read() for name, handle, _ in written} | dict(
            _parts("result()", value)
        )

    def recipe(self, trial: Trial, executor: Executor) -> tuple[Recipe, list[Any]]:
        """Return how a variant would run, and the values for that."""
        values = self._timed = self._timed or self._copies(executor.registry)
        return self._alone(trial, executor).prepare(Options(trial.on), values, {}, executor)[::2]

    def time(self, trial: Trial, executor: Executor) -> float:
        """Return the seconds of one run. Each starts from the same values."""
        values, self._timed = self.recipe(trial, executor)[1], None  # A failure poisons them.
        pairs = list(zip(self._arrays(self._values), self._arrays(values), strict=True))
        changed = {handle._store for _, (_, handle, mode) in pairs if mode.writes}
        for (_, given, mode), (_, handle, _) in pairs:
            if handle._store in changed and id(given) in self._contents:
                with handle.acquire(Mode.W) as array:
                    array[...] = self._contents[id(given)]
            elif mode is Mode.W and not handle._store.state(handle._box)[1]:
                # The kernel would pay for the first use of new memory.
                with handle.acquire(mode) as array:
                    array[...] = np.zeros((), array.dtype)
            if mode is Mode.W:
                handle.prefetch(trial.on or "cpu")
        (task := self._alone(trial, executor).submit(Options(trial.on), values, {})).wait()
        self._timed = values
        return float(task._column("end") - task._column("start")) * 1e-9

    def _alone(self, trial: Trial, executor: Executor) -> Caller:
        if (trial, executor) not in self._callers:
            kind = Caller if trial.setting is None else partial(_WithSetting, trial.setting)
            name, parameters = self._caller.name, self._caller.parameters
            self._callers[trial, executor] = kind(name, parameters, [trial.variant], executor)
        return self._callers[trial, executor]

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
