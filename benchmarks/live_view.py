"""What an open dashboard costs, and how often it updates while the program waits."""

import contextlib
import functools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import comm
import zmq
from jupyter_client.session import Session

import workbench as wb
from benchmarks.method import OURS, Settings, alternate
from benchmarks.on_workbench import Cells, update
from benchmarks.report import Row, at_least
from benchmarks.stencil import Stencil, spins_for

_KERNELS = {"100 µs": 100e-6, "1 ms": 1e-3}
_TRIAL_SECONDS = 3.0
_PEER = "dashboard closed"


@contextlib.contextmanager
def front_end() -> Iterator[list[float]]:
    """Have widgets sign, serialise and send their state as in a kernel. Yield when they did."""
    times: list[float] = []
    session = Session(key=b"benchmark")
    with zmq.Context() as context, context.socket(zmq.PUB) as out, context.socket(zmq.SUB) as page:
        out.linger = 0
        page.connect(f"tcp://127.0.0.1:{out.bind_to_random_port('tcp://127.0.0.1')}")
        page.subscribe(b"")

        class Comm(comm.base_comm.BaseComm):
            def publish_msg(
                self,
                msg_type: str,
                data: Any = None,
                metadata: Any = None,
                buffers: Any = None,
                **_: Any,
            ) -> None:
                if not out.closed:
                    session.send(out, msg_type, {"data": data}, buffers=buffers)
                    times.append(time.perf_counter())

        usual, comm.create_comm = comm.create_comm, Comm
        try:
            yield times
        finally:
            comm.create_comm = usual


def _trial(stencil: Stencil, sent: list[float], rates: list[float] | None) -> float:
    """Return the tasks a second. With `rates`, watch them, and add the updates a second."""
    cells = Cells(stencil)
    dashboard = None if rates is None else wb.dashboard()
    start = time.perf_counter()
    cells.submit(update)
    blocked = time.perf_counter()
    wb.wait()
    end = time.perf_counter()
    if dashboard and rates is not None:
        dashboard.close()
        rates.append(sum(blocked <= at <= end for at in sent) / (end - blocked))
    cells.check()
    return stencil.tasks / (end - start)


def run(settings: Settings) -> Iterator[Row]:
    workers = settings.workers
    with front_end() as sent, wb.Runtime(cpus=workers, devices=[]):
        for name, seconds in _KERNELS.items():
            stencil = Stencil.of(workers, workers * _TRIAL_SECONDS / seconds, spins_for(seconds))
            trial, rates = functools.partial(_trial, stencil, sent), list[float]()
            trials = {OURS: functools.partial(trial, rates), _PEER: functools.partial(trial, None)}
            samples = alternate(trials, settings.rounds)
            ours, theirs = map(statistics.median, samples.values())
            figure = f"tasks/s, {name} kernels"
            row = Row("live-view", workers, figure, ours, _PEER, theirs, samples=samples)
            yield row.with_target(at_least(0.95))
            figure, rates = f"updates/s in a wait, {name}", rates[1:]
            row = Row("live-view", workers, figure, statistics.median(rates), samples={OURS: rates})
            yield row.with_target(at_least(4))
