"""Where a submitted task may run, once nodes have come and gone."""

from workbench.core.model import HOST
from workbench.core.models import Work
from workbench.dispatch.jobs import Job, Label
from workbench.dispatch.machine import Topology
from workbench.errors import NodeLostError
from workbench.units import plural

# A task that was running on this many nodes as they were lost is probably what kills them.
_MOST_LOSSES = 3


def choices_now(job: Job, label: Label, machine: Topology) -> dict[int, Work | None]:
    """Return the nodes for a kernel. Raise `NodeLostError` if none is left."""
    if job.fault or job.losses >= _MOST_LOSSES:
        raise _suspected(job)
    choices = dict(job.choices)
    if ":" not in label.on:
        _add_newcomers(job, choices, machine)
    present = {node: work for node, work in choices.items() if node not in machine.gone}
    if not present:
        raise _stranded(job, label, machine)
    staying = {node: work for node, work in present.items() if node not in machine.leaving}
    choices = staying or present
    if job.losses and HOST in choices:
        # Here it would take the user's own process with it.
        if len(choices) > 1:
            del choices[HOST]
        elif job.losses > 1:
            raise _suspected(job)
    return choices


def _add_newcomers(job: Job, choices: dict[int, Work | None], machine: Topology) -> None:
    """A node that joined after the call may run it just as one of its kin would have."""
    if max(choices) >= len(machine.devices):
        return
    models = {
        machine.devices[node - 1].kin: node
        for node in job.choices
        if node != HOST and node not in (job.forms or ())
    }
    launchers = {}
    for node in range(max(choices) + 1, len(machine.devices) + 1):
        kin, limit = machine.devices[node - 1].kin, machine.nodes[node].limit
        work = choices[models[kin]] if kin and kin in models else None
        if work and (limit is None or work.size <= limit):
            choices[node], launchers[node] = work, job.launchers[models[kin]]
    job.launchers = job.launchers | launchers


def _stranded(job: Job, label: Label, machine: Topology) -> NodeLostError:
    names = [machine.nodes[node].name for node in job.choices]
    cause, remedy = "No node that can run it is left.", "once a worker that can has joined"
    if label.on:
        cause = f"It was submitted with on={label.on!r}, and no node that can run it is left."
        remedy = "without `on=`, or on another node"
    elif not machine.cpus:
        remedy += ", or give the runtime `cpus` of its own to fall back on"
    else:
        remedy += ", or with a variant for another node"
    return NodeLostError(
        f"{cause} {machine.gone[max(job.choices)]} Submit the task again {remedy}."
        + " The task was running on a node as that was lost, and may be the cause."
        * bool(job.losses),
        names,
    )


def _suspected(job: Job) -> NodeLostError:
    return NodeLostError(
        f"It was running on {plural(job.losses, 'node')} as each was lost, so it is not tried "
        "again. See whether it indexes out of bounds (`debug=True`) or takes too much memory."
    )
