"""Tasks that each need a transfer first, on one CPU worker and one device."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

import workbench as wb
from benchmarks import calls, on_starpu
from benchmarks.background import hold_the_interpreter, paused
from benchmarks.method import OURS, Settings, check
from benchmarks.on_workbench import device_kind
from benchmarks.peers import Contest, beside, compare
from benchmarks.report import Row, at_most

_WARM_UP = 2


@dataclass(frozen=True)
class Workload:
    tiles: int
    length: int
    rounds: int
    # With a limit, every round is on the device. Without, every other one is on the CPU.
    memory_limit: int | None = None


# StarPU's program has the same sizes.
_WORKLOADS = {
    "visit": Workload(tiles=4096, length=1024, rounds=4),
    "pingpong": Workload(tiles=64, length=1024, rounds=64),
    "evict": Workload(tiles=1024, length=16_384, rounds=4, memory_limit=16 * 2**20),
}


def microseconds_per_task(
    work: Workload, kind: str, *, held: bool = False, spin: bool = False
) -> float:
    """`held` tasks start once all are submitted. With `spin`, this thread then runs Python."""
    with wb.Runtime(cpus=1, devices=[f"{kind}:0"], memory_limit=work.memory_limit) as runtime:
        # The array has no name, or each wait would bring it home.
        x = wb.register(np.zeros(work.tiles * work.length, np.float32))
        tiles, bump = list(x.tiles(work.length)), calls.bump_on("numba", kind)
        turns = [bump.options(on=on) for on in (kind, kind if work.memory_limit else "cpu")]

        def submit(rounds: int) -> list[wb.Task]:
            for turn in range(rounds):
                call = turns[turn % 2]
                last = [call(tile) for tile in tiles]
            return last

        submit(_WARM_UP)
        wb.wait()
        start = time.perf_counter()
        with paused(runtime) if held else contextlib.nullcontext():
            last = submit(work.rounds)
            start = time.perf_counter() if held else start
        for task in last if spin else ():
            while not task.done():
                hold_the_interpreter()
        wb.wait()
        seconds = time.perf_counter() - start
        check(OURS, x.read(), np.full(x.size, _WARM_UP + work.rounds, np.float32))
    return seconds * 1e6 / (work.rounds * work.tiles)


def _beside_a_peer(settings: Settings, name: str, work: Workload, figure: str) -> Iterator[Row]:
    ours = partial(microseconds_per_task, work, device_kind())
    if device_kind() == "cuda":
        launch, target = (
            partial(calls.with_cupy, calls.LAUNCH),
            at_most(4 if name == "evict" else 2),
        )
        yield beside("moving", figure, settings, ours, calls.LAUNCH, launch, target)
    else:
        peer = {
            on_starpu.NAME: partial(on_starpu.moving_trials, settings.starpu, name, work.rounds)
        }
        yield compare("moving", figure, settings, ours, peer)[on_starpu.NAME].with_target(
            at_most(1)
        )


def _beside_python(settings: Settings, work: Workload, figure: str) -> Iterator[Row]:
    idle = partial(microseconds_per_task, work, device_kind(), held=True)
    busy = partial(idle, spin=True)
    yield beside("moving", figure, settings, busy, "idle main thread", idle, at_most(1 / 0.9))


def run(settings: Settings) -> Iterator[Contest]:
    settings = replace(settings, workers=1)
    for name, full in _WORKLOADS.items():
        work = replace(full, rounds=full.rounds // 2) if settings.quick else full
        figure = f"µs per task on {device_kind()}, {name}"
        yield Contest(figure, partial(_beside_a_peer, settings, name, work))
        yield Contest(f"µs per task, busy, {name}", partial(_beside_python, settings, work))
