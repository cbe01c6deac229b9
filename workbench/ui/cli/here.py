"""The commands that use this machine: `devices`, `demo` and `lab`."""

import argparse
import importlib
import importlib.util
import json
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from workbench.basics.units import format_bytes, plural
from workbench.devices import cpu
from workbench.devices.base import Device
from workbench.devices.detection import KINDS, choose, detect, has_no_gpu
from workbench.devices.emulated import device as emulated
from workbench.devices.trial import problem_of
from workbench.errors import WorkbenchError
from workbench.models.descriptions import EMULATED
from workbench.ui.cli import tutorials


def devices(options: argparse.Namespace) -> None:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # It is printed below.
        used = choose(None)
    host = {"name": "cpu", "hardware": cpu.processor_name(), "memory": cpu.memory_bytes()}
    rows: list[dict[str, Any]] = [{**host, "cores": cpu.usable_cores(), "used": True, "notes": []}]
    problems = [problem for kind in KINDS for problem in detect(kind)[1]]
    lacking = [f"{problem.kind:9} not available. {problem}" for problem in problems]
    lacking += [f"{EMULATED:9} not available. {each.remedy}" for each in emulated.detect()[1]]
    for device in [
        *(device for kind in KINDS for device in detect(kind)[0]),
        *emulated.detect()[0],
    ]:
        problem = None if device.name == EMULATED else problem_of(device)
        problems += [problem] if problem else []
        rows.append(
            {
                "name": device.name,
                "hardware": device.hardware,
                "memory": device.capacity,
                "cores": device.cores,
                "used": device in used,
                "notes": [f"Left out: {problem}"] if problem else _notes(device, used),
            }
        )
    if options.json:
        print(json.dumps({"devices": rows, "problems": [asdict(problem) for problem in problems]}))
        return
    for row in rows:
        cores = f", {plural(row['cores'], 'core')}" if row["cores"] else ""
        print(f"{row['name']:9} {row['hardware']}, {format_bytes(row['memory'])}{cores}")
        for note in row["notes"]:
            print(f"{'':9} {note}")
    for line in lacking:
        print(line)


def _notes(device: Device, used: Sequence[Device]) -> list[str]:
    if device.name == EMULATED:
        needs = "CUDA C that nothing else can run, and " * has_no_gpu()
        return [f"It runs and checks {needs}calls with on={'cuda' if needs else EMULATED!r}."]
    notes = []
    if device not in used:
        twin = next((other.name for other in used if other.identity == device.identity), None)
        why = f"it is the same hardware as {twin}" if twin else "the CPU workers feed a GPU"
        notes.append(f"Off by default, since {why}. To use it, give devices=[{device.name!r}].")
    if not device.doubles:
        notes.append(
            "It has no double precision, so kernels that use `double` pass it over. "
            "Give them a variant for float32."
        )
    return notes


def demo(options: argparse.Namespace) -> None:
    demo = importlib.import_module("workbench.kernels.demo")
    result = demo.run(options.readings, options.devices)
    print(json.dumps(asdict(result)) if options.json else result)


def lab(options: argparse.Namespace) -> None:
    if importlib.util.find_spec("jupyterlab") is None:
        raise WorkbenchError("JupyterLab is not installed. Install this package's `lab` extra.")
    tour = str(tutorials.tour())
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", tour, *options.rest])
