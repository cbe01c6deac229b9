"""`run.simulate`: from its arguments to the predicted run."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Literal

from workbench.basics.limits import Limits
from workbench.models.machines.machine import Machine
from workbench.models.policies import POLICIES, Scheduler, as_policy, name_of
from workbench.runs.formats.starpu import sched_rec as sched_files
from workbench.runs.simulation.durations import Durations
from workbench.runs.simulation.measured import durations_in, machine_of, with_recipes
from workbench.runs.simulation.orders import directed, orders_for
from workbench.runs.simulation.platform import Platform
from workbench.runs.simulation.prediction import Prediction, without_conversions
from workbench.runs.simulation.program import Program
from workbench.runs.simulation.simulator import Simulator
from workbench.traces.directives import Directives
from workbench.traces.graph import Graph
from workbench.traces.trace import Trace


def predict(
    trace: Trace,
    scheduler: Scheduler | None,
    machine: Machine | str | os.PathLike[str] | None,
    memory_limit: Limits,
    fixed: bool | Literal["workers"],
    sched_rec: str | os.PathLike[str] | None,
    checkpoint: Callable[[], None] = lambda: None,
) -> Trace:
    """`checkpoint` is called every few milliseconds, and may raise to end the simulation."""
    if fixed is not True and fixed is not False and fixed != "workers":
        raise ValueError(f"fixed= is True, False or 'workers', not {fixed!r}.")
    if not isinstance(machine, Machine | str | os.PathLike | None):
        raise TypeError(
            f"machine= is a wb.Machine, its file or a StarPU folder, not {machine!r:.80}. Try "
            "`run.machine.edited(...)` or `wb.runtime().machine`."
        )
    same = trace.scheduler if trace.scheduler in POLICIES else None
    policy = as_policy(same if scheduler is None else scheduler)
    directives = Directives()
    if sched_rec is not None:
        directives = sched_files.read(Path(sched_rec).expanduser(), trace)
    trace = with_recipes(trace)
    in_run = durations_in(trace)
    own = machine_of(trace, in_run)
    if machine is not None and not isinstance(machine, Machine):
        machine = Machine.load(machine)
    platform = Platform(machine or own, memory_limit, own._calibration.costs)
    trace = directed(without_conversions(trace), directives)
    graph = Graph(trace.tasks, trace.edges)
    orders = orders_for(trace, graph, platform, fixed, directives)
    with closing(Simulator(platform, policy, fixed == "workers")) as simulator:
        program = Program(trace, graph, Durations(trace, in_run, platform), orders, simulator)
        del graph  # It is as large as the edges.
        simulator.run(program.name_of, checkpoint)
        return Prediction(program, simulator).trace(name_of(policy))
