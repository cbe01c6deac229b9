"""Collecting the calls of a `wb.capture()` block."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from workbench.codelets.calling.call import check_layouts, check_overlaps, prepare_inputs
from workbench.codelets.calling.caller import Caller
from workbench.codelets.calling.entrance import Entrance, entrance_to
from workbench.codelets.calling.reductions import check_reduced
from workbench.codelets.calling.scratch import buffers_for, with_buffers
from workbench.codelets.graphs.calls import Call, Entry, Hint, Written
from workbench.codelets.graphs.graph import Graph
from workbench.codelets.graphs.reductions import private_copies
from workbench.codelets.options import Options
from workbench.codelets.python.values import by_value
from workbench.data.handle import HALO, Handle
from workbench.errors import DataError, DeadlockError
from workbench.execution.arrays.holds import given_back
from workbench.execution.executor import Executor
from workbench.execution.runtimes import runtime
from workbench.execution.tasks.task import Tag, Task
from workbench.execution.threads import refuse_in_capture, refuse_in_kernel, this_thread
from workbench.modes import Mode


@contextlib.contextmanager
def capture() -> Iterator[Graph]:
    """Collect this thread's calls in a `with` block, and run none. Then `launch()` the graph.

    Scalars and plain arrays keep the values that they have at the call. Waits, reads and written
    plain arrays raise.
    """
    refuse_in_capture("begin another capture")
    refuse_in_kernel("capture tasks")
    collector = _Collector(runtime()._executor)
    graph = Graph(collector.executor)
    try:
        this_thread.capture, this_thread.is_ours = collector, True
        yield graph
    finally:
        this_thread.capture, this_thread.is_ours = None, False
        entries, collector.entries = collector.entries, []
        collector.forget()
    graph._complete(entries)


class _Collector:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.entries: list[Entry] = []
        self._known: dict[Hashable, Call] = {}
        self._entrances: dict[Caller, Entrance] = {}

    def forget(self) -> None:
        """The tasks that it returned may be kept, and must not keep any handles."""
        self._known.clear()
        self._entrances.clear()

    def add_call(
        self, caller: Caller, options: Options, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Task:
        recipe, handles, values = caller.prepare(options, args, kwargs, self.executor)
        if any(handle._padded is not None for handle in handles):
            # Their halos are calls of the graph, and must not be added again at each launch.
            prepare_inputs(recipe, handles, options)
            handles, values = _unpadded(handles), _unpadded(values)
        handles = with_buffers(handles, buffers_for(recipe, handles))
        regions = [handle._region() for handle in handles]
        key = (recipe, options.priority, options.flops, options.tag, options.iteration, *regions)
        if options.after or not (call := self._known.get(key)):
            if caller not in self._entrances:
                self._entrances[caller] = entrance_to(caller)
            written = Written(caller, self._entrances[caller], list(map(by_value, values)))
            self._check(call := Call(recipe, handles, options, written))
            if options.after:
                self._set_apart(call)
            else:
                self._known[key] = call
        self.entries.append(call)
        return _CapturedTask(self, len(self.entries) - 1, caller.name)

    def add_hint(self, handle: Handle, hint: Callable[[], object], *, writes: bool = False) -> None:
        self._check_handle(handle)
        self.entries.append(Hint([handle], hint, writes))

    def add_graph(self, entries: Sequence[Entry]) -> None:
        self.entries += entries

    def _check(self, call: Call) -> None:
        """Raise now what it would raise in the middle of a launch, or in a bundle not at all."""
        for handle in call.handles:
            self._check_handle(handle)
        check_reduced(call.recipe, call.handles)
        for access, reducer in call.recipe.reducers.items():
            key = (call.recipe.plan, call.handles[access]._region(), reducer)
            if key not in self._known:
                private_copies(call, access, lambda *_: None)
                self._known[key] = call
        check_layouts(call.recipe, call.handles)
        check_overlaps(call.handles, call.recipe.modes)
        _unmix_modes(call)

    def _check_handle(self, handle: Handle) -> None:
        if handle._registry is not self.executor.registry:
            raise DataError(f"{handle.name!r} belongs to another runtime. Capture its use there.")
        if handle._store.root.given_back:
            raise given_back(handle)

    def _set_apart(self, call: Call) -> None:
        """Set the calls of this graph apart from the other tasks and tags in `after=`."""
        others: list[Task | Tag] = []
        for earlier in call.options.after:
            if isinstance(earlier, _CapturedTask):
                call.follows = [*call.follows, self._named(earlier)]
            elif isinstance(earlier, Task) and earlier._executor is not self.executor:
                raise ValueError("after= names a task of another runtime. Wait for it instead.")
            else:
                others.append(earlier)
        call.options = replace(call.options, after=tuple(others))

    def _named(self, task: _CapturedTask) -> Call:
        if task._collector is not self:
            raise ValueError(
                "after= names a call of another graph. Capture both in one block, or use a tag."
            )
        call = self.entries[task._index]
        assert isinstance(call, Call)
        if not call.is_named:
            call = self.entries[task._index] = replace(call, is_named=True)
        return call


def _unpadded(value: Any) -> Any:
    if type(value) is list and any(isinstance(item, Handle | list) for item in value):
        return list(map(_unpadded, value))
    if isinstance(value, Handle) and value._padded is not None:
        return value._at(value._box, value._axes, value.shape, HALO, None)
    return value


def _unmix_modes(call: Call) -> None:
    """Data that commutes, and is also given with another mode, is used in program order."""
    uses = [(region.area, mode is Mode.Commute) for region, mode in call.accesses()]
    if any((area, False) in uses for area, commutes in uses if commutes):
        call.recipe = recipe = copy.copy(call.recipe)
        recipe.modes = [Mode.RW if mode is Mode.Commute else mode for mode in recipe.modes]


class _CapturedTask(Task):
    """What a captured call returns. It is good for `after=` in the same block, and no more."""

    __slots__ = ("_codelet", "_collector")

    def __init__(self, collector: _Collector, index: int, codelet: str) -> None:
        self._executor, self._index = collector.executor, index
        self._collector, self._codelet = collector, codelet

    @property
    def _page(self) -> NoReturn:  # type: ignore[override]
        raise DeadlockError(
            f"This call of {self._codelet} was captured, so it is no task: it runs at each "
            "`graph.launch()`. Wait for what that returns."
        )

    def _mark(self, tag: Tag | None, iteration: int | None) -> None:
        """Each launch does that."""

    def add_done_callback(self, function: Callable[[Task], object]) -> None:
        self.done()

    def __repr__(self) -> str:
        return f"<Task {self._codelet}: captured>"

    def _repr_html_(self) -> None:
        return None
