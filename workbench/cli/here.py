"""The commands that use this machine: `devices`, `demo` and `lab`."""

import argparse
import importlib
import importlib.util
import json
import os
import sys
from dataclasses import asdict
from typing import Any

from workbench.cli import tutorials
from workbench.drivers import cpu
from workbench.drivers.detection import KINDS, choose, detect
from workbench.errors import WorkbenchError
from workbench.units import format_bytes, plural


def devices(options: argparse.Namespace) -> None:
    used = choose(None)
    found = [device for kind in KINDS for device in detect(kind)[0]]
    problems = [problem for kind in KINDS for problem in detect(kind)[1]]
    host = {"name": "cpu", "hardware": cpu.processor_name(), "memory": cpu.memory_bytes()}
    rows: list[dict[str, Any]] = [{**host, "cores": cpu.usable_cores(), "used": True}]
    rows += [
        {
            "name": d.name,
            "hardware": d.hardware,
            "memory": d.capacity,
            "cores": d.cores,
            "used": d in used,
        }
        for d in found
    ]
    if options.json:
        print(json.dumps({"devices": rows, "problems": [asdict(problem) for problem in problems]}))
        return
    for row in rows:
        cores = f", {plural(row['cores'], 'core')}" if row["cores"] else ""
        unused = "" if row["used"] else f" (off by default: use devices=[{row['name']!r}])"
        print(f"{row['name']:9} {row['hardware']}, {format_bytes(row['memory'])}{cores}{unused}")
    for problem in problems:
        print(f"{problem.kind:9} not available. {problem}")


def demo(options: argparse.Namespace) -> None:
    demo = importlib.import_module("workbench.kernels.demo")
    result = demo.run(options.readings, options.devices)
    print(json.dumps(asdict(result)) if options.json else result)


def lab(options: argparse.Namespace) -> None:
    if importlib.util.find_spec("jupyterlab") is None:
        raise WorkbenchError("JupyterLab is not installed. Install this package's `lab` extra.")
    tour = str(tutorials.tour())
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", tour, *options.rest])
