"""The benchmarks' command line."""

import argparse
import importlib
import json
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import on_starpu
from benchmarks.method import FEWEST_ROUNDS, Absent, Settings, WrongResult
from benchmarks.report import HEADING, Row, hardware, tally
from workbench.drivers.cpu import usable_cores

# Each is a function in this package that takes `Settings` and yields `Row`s. It is left out if it
# raises `Absent`, or if it imports a package that is not installed.
_BENCHMARKS = {
    "overhead": "overhead.run",
    "granularity": "granularity.run",
    "background": "background.run",
    "captured": "captured.run",
    "bounds": "bounds.run",
    "gpu-launch": "gpu_launch.run",
    "transfer": "transfer.run",
    "cholesky-cpu": "cholesky_cpu.run",
    "cholesky-gpu": "cholesky_gpu.run",
    "out-of-core": "cholesky_gpu.run_out_of_core",
    "cluster": "cluster.run",
    "hybrid": "hybrid.run",
    "schedulers": "hybrid.run_schedulers",
    "prediction": "prediction.run",
    "live-view": "live_view.run",
    "growth": "growth.run",
    "ten-million": "growth.run_loops",
    "player": "player.run",
}
# Debian's StarPU starts at most four workers.
_BESIDE_STARPU = {"overhead", "granularity", "captured"}


def _usual_workers(name: str, cores: int) -> list[int]:
    if name == "cluster" and cores >= 8:
        return [cores - 2]
    if name not in _BESIDE_STARPU or cores <= 2:
        return [cores]
    # A large machine has cores to spare for the submitter and the system.
    return [2, min(4, cores)] + [cores - 2] * (cores >= 8)


def _rows(name: str, settings: Settings) -> Iterator[Row]:
    module, function = _BENCHMARKS[name].split(".")
    try:
        yield from getattr(importlib.import_module(f"benchmarks.{module}"), function)(settings)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package in ("", "benchmarks", "workbench"):
            raise
        raise Absent(f"{package} is not installed") from None


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measure the runtime beside its peers. Each ratio is ours over theirs.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"{', '.join(_BENCHMARKS)} (default: all)")
    add("--workers", nargs="+", type=int, metavar="N", help="CPU workers (default: by the cores)")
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
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
    machine = hardware()
    print(
        f"{machine['processor']}, {machine['cores']} cores", *machine["devices"].values(), sep="; "
    )
    print(HEADING.rstrip(), flush=True)
    rows: list[Row] = []
    left_out: dict[str, str] = {}
    status = 0
    plan = [
        (name, workers)
        for name in options.names or _BENCHMARKS
        for workers in options.workers or _usual_workers(name, usable_cores())
    ]
    for name, workers in plan:
        try:
            for row in _rows(name, Settings(workers, options.rounds, options.starpu)):
                print(row, flush=True)
                rows.append(row)
        except Absent as reason:
            left_out[name] = str(reason)
        except WrongResult as error:
            print(f"{name} has a wrong result: {error}", file=sys.stderr)
            left_out[name], status = "its result was wrong", 1
        except Exception as error:  # The rest are still worth their time.
            traceback.print_exc()
            left_out[name], status = f"it failed with {type(error).__name__}", 1
        # Written as it grows, so that a run that is cut short keeps what it has measured.
        if options.json:
            results = [row.as_json() for row in rows]
            report = {"hardware": machine, "results": results, "left_out": left_out}
            options.json.write_text(f"{json.dumps(report, indent=2)}\n")
    print(f"\n{tally(rows)}")
    for name, why in left_out.items():
        print(f"Left out {name}: {why}.")
    if options.json:
        print(f"Every sample is in {options.json}.")
    return status
