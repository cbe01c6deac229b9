"""The threads of a device that the engine feeds itself. They step out for what needs Python."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from workbench.devices.base import Fence
from workbench.devices.ports import UNTIMED, Port
from workbench.engine.binding import native
from workbench.engine.constants import DENSE, HOST, STRIDED, Action, Lane
from workbench.engine.language.primitives import WORD, words
from workbench.engine.loops import feeding, staging, watching
from workbench.engine.loops.ports import SMALL_BYTES, Mark, Stager
from workbench.engine.records import Operation
from workbench.execution.engines import Engine
from workbench.execution.loops.operations import Operations
from workbench.execution.threads import start_thread
from workbench.execution.topology import Topology
from workbench.models.nodes import COMPILED_TASK_SECONDS


def add_nodes(engine: Engine, machine: Topology, ports: Mapping[int, Port]) -> None:
    for index in range(len(machine.nodes)):
        fields: dict[str, object] = {"has_loop": index == HOST}
        if port := ports.get(index):
            machine.nodes[index] = replace(
                machine.nodes[index], overhead=COMPILED_TASK_SECONDS, chains=True
            )
            fields = {"has_loop": True, "most_spare_bytes": port.most_spare_bytes}
            fields["takes_views"] = STRIDED
            if port.record.cuda:
                fields |= {"takes_views": DENSE | STRIDED, "staged_from": SMALL_BYTES}
        engine.add_node(
            record := engine.prepare_node(machine.nodes, machine.workers_of(index), **fields)
        )
        if port:
            port.record.node = record
            for peer in machine.nodes[index].peers & ports.keys() - {index}:
                port.connect(ports[peer])


class PortThreads:
    def __init__(self, engine: Engine, name: str, port: Port, operations: Operations) -> None:
        self._engine, self._port, self._operations = engine, port, operations
        self._fences: dict[Operation, Fence] = {}
        native(watching.open_port)(record := port.record)
        self._node, self._told = record.node.index, record.feeding.words
        loops = {
            "feeder": (partial(engine.bind(feeding.feed), record), self._feed),
            "watcher": (partial(engine.bind(watching.watch), record), self._watch),
        }
        for index, stager in enumerate(port.stagers):
            native(watching.open_stager)(stager)
            stage = partial(engine.bind(staging.stage), record, stager)
            loops[f"stager {index}"] = (stage, partial(self._explain_part, stager))
        self._threads: list[threading.Thread] = [
            start_thread(f"{name} {job}", partial(self._serve, *loop))
            for job, loop in loops.items()
        ]

    def _serve(self, loop: Callable[[], Operation], see_to: Callable[[Operation], None]) -> None:
        try:
            with self._port.context:
                while it := loop():
                    see_to(it)
        except BaseException:
            self._engine.close()  # Every wait then ends with an error, and not a hang.
            raise

    def _feed(self, it: Operation) -> None:
        port = self._port
        if status := port.record.status:
            self._operations.fail(it, port.explain(status), was_enqueued=False)
        elif it.action == Action.LAUNCH:
            self._launch(it)
        elif it.action in (Action.ALLOCATE, Action.FREE):
            self._operations.do_chore(it)
        else:
            port.use(Mark(it.mark).stream.handle, is_timed=True)
            if fence := self._operations.enqueue(it, Lane.KERNELS):
                self._fences[it] = fence

    def _launch(self, it: Operation) -> None:
        port, operations, first = self._port, self._operations, self._told.data // WORD - 1
        task, token, stream, is_timed, *places = words[first : first + self._told.size]
        port.use(stream, is_timed=is_timed)
        buffers = list(map(port.wrap, places[::2], places[1::2]))
        try:
            fence = operations.launch(it, self._node, task, token, buffers)
        except BaseException as error:
            operations.fail(it, error, was_enqueued=False)
            return
        if fence is not UNTIMED or (operations.printing and it in operations.printing):
            self._fences[it] = fence
        else:
            it.in_python = False

    def _watch(self, it: Operation) -> None:
        fence, status = self._fences.pop(it, None), Mark(it.mark).status
        try:
            if status and not it.error:
                raise self._port.explain(status)
            self._operations.judge(it)
            # Its mark came after it, so it has ended or is about to.
            while fence and not (times := fence.poll()):
                time.sleep(0)
            if fence and times and Mark(it.mark).has_fence:
                it.start, it.end = times
        except BaseException as error:  # The end of a `cupy` variant may raise anything.
            self._operations.fail(it, error, was_enqueued=True)
        self._operations.note_end(it)

    def _explain_part(self, stager: Stager, it: Operation) -> None:
        self._operations.fail(it, self._port.explain(stager.status), was_enqueued=True)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()
        with self._port.context:
            native(watching.close_port)(self._port.record)
        for stager in self._port.stagers:
            native(watching.close_stager)(stager)
        self._port.close()
