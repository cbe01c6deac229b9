"""The benchmarks' command line."""

import argparse
import importlib
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks import (
    background,
    gpu_launch,
    granularity,
    growth,
    hybrid,
    on_starpu,
    overhead,
    prediction,
)
from benchmarks.method import FEWEST_ROUNDS, Settings, WrongResult
from benchmarks.report import HEADING, Row, hardware
from workbench.drivers.cpu import usable_cores


def _in_module(name: str) -> Callable[[Settings], Iterator[Row]]:
    """These need Jupyter, and the others must run without it."""
    return lambda settings: importlib.import_module(f"benchmarks.{name}").run(settings)


_BENCHMARKS = {
    "overhead": overhead.run,
    "granularity": granularity.run,
    "background": background.run,
    "gpu-launch": gpu_launch.run,
    "hybrid": hybrid.run,
    "schedulers": hybrid.run_schedulers,
    "prediction": prediction.run,
    "live-view": _in_module("live_view"),
    "growth": growth.run,
    "player": _in_module("player"),
}


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measure the runtime beside its peers. Each ratio is ours over theirs.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(_BENCHMARKS)} (default: all)")
    add("--workers", nargs="+", type=int, metavar="N", help="CPU workers (default: one per core)")
    add("--rounds", type=int, default=FEWEST_ROUNDS, metavar="N", help="samples in each median")
    add("--json", type=Path, metavar="FILE", help="also write the hardware and every sample")
    add(
        "--starpu",
        type=Path,
        default=on_starpu.DEFAULT_SOURCE,
        metavar="PATH",
        help="the StarPU peer's C source, or its built program (default: %(default)s)",
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in _BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(_BENCHMARKS)}")
    if options.rounds < FEWEST_ROUNDS:
        parser.error(f"--rounds must be at least {FEWEST_ROUNDS}")
    if options.workers and min(options.workers) < 1:
        parser.error("--workers must be at least 1")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    machine = hardware()
    print(
        f"{machine['processor']}, {machine['cores']} cores", *machine["devices"].values(), sep="; "
    )
    print(HEADING.rstrip(), flush=True)
    rows: list[Row] = []
    status = 0
    plan = itertools.product(options.names or _BENCHMARKS, options.workers or [usable_cores()])
    for name, workers in plan:
        try:
            for row in _BENCHMARKS[name](Settings(workers, options.rounds, options.starpu)):
                print(row, flush=True)
                rows.append(row)
        except WrongResult as error:
            print(f"{name} has a wrong result: {error}", file=sys.stderr)
            status = 1
        # Written as it grows, so that a run that is cut short keeps what it has measured.
        if options.json:
            results = [{**asdict(row), "ratio": row.ratio} for row in rows]
            text = json.dumps({"hardware": machine, "results": results}, indent=2)
            options.json.write_text(f"{text}\n")
    return status
