"""Codelet Workbench: task-based computing on CPUs and GPUs. Import it as `wb`."""

from typing import Any

from workbench import showing
from workbench.api import dashboard, empty, register, wait
from workbench.codelets.codelet import Codelet, codelet
from workbench.codelets.layouts import Layout
from workbench.core.policies import Option, Policy
from workbench.data.composite import CompositeHandle
from workbench.data.data_types import DataType
from workbench.data.handle import Handle
from workbench.dispatch.runtimes import Runtime, runtime
from workbench.dispatch.task import Task
from workbench.displays import interface
from workbench.errors import (
    CompileError,
    DataError,
    DeadlockError,
    DiskFullError,
    NodeLostError,
    NoWorkerError,
    RerunError,
    RunFileError,
    TaskError,
    TaskTooLargeError,
    WorkbenchError,
)
from workbench.graphs.capturing import capture
from workbench.graphs.graph import Graph
from workbench.machines.machine import Machine
from workbench.modes import RW, Commute, R, Reduce, W
from workbench.recording import record
from workbench.run import Run, compare, load

showing.ui = interface

__all__ = [
    "RW",
    "Codelet",
    "Commute",
    "CompileError",
    "CompositeHandle",
    "DataError",
    "DataType",
    "DeadlockError",
    "DiskFullError",
    "Graph",
    "Handle",
    "Layout",
    "Machine",
    "NoWorkerError",
    "NodeLostError",
    "Option",
    "Policy",
    "R",
    "Reduce",
    "RerunError",
    "Run",
    "RunFileError",
    "Runtime",
    "Task",
    "TaskError",
    "TaskTooLargeError",
    "W",
    "WorkbenchError",
    "capture",
    "codelet",
    "compare",
    "dashboard",
    "empty",
    "load",
    "record",
    "register",
    "runtime",
    "wait",
]


def load_ipython_extension(shell: Any) -> None:
    """Run by `%load_ext workbench`."""
    from workbench.magics import install

    install(shell)
