"""`run.rerun()`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from workbench.basics.limits import Limits
from workbench.basics.units import plural
from workbench.devices.remote.places import variant_kind
from workbench.errors import RerunError, TaskError, WorkbenchError
from workbench.execution.executor import Executor
from workbench.execution.log.recording import recorded
from workbench.models.policies import Scheduler
from workbench.runs.reruns import storage
from workbench.runs.reruns.checks import differences
from workbench.runs.reruns.inputs import Arrays, missing_inputs, starting_values
from workbench.runs.reruns.program import Program
from workbench.runs.reruns.replay import Replay
from workbench.runs.reruns.settings import runtime_like
from workbench.traces.trace import Outcome, Trace

_LISTED = 5
_WITH_DATA = "`with wb.record(data=True) as run:`"


def rerun(
    trace: Trace,
    program: Program | None,
    scheduler: Scheduler | None,
    cpus: int | None,
    devices: Sequence[str] | None,
    memory_limit: Limits,
    remote: object,
    stand_ins: bool,
) -> tuple[Trace, Program | None]:
    """Return the new run's trace, and `program`. Without that, it is taken from the attachments."""
    _check_possible(trace, program)
    missing = ", ".join(_some(missing_inputs(program))) if program and not program.problem else ""
    if missing and not stand_ins:
        raise RerunError(
            f"This run did not keep the values of {missing}, since a plain recording keeps only "
            f"small inputs that lie idle on the host. Record it with {_WITH_DATA}. If the kernels "
            "are safe on any values, `rerun(stand_ins=True)` times them on made-up ones."
        )
    policy = program.policy if program else None
    with runtime_like(trace, policy, scheduler, cpus, devices, memory_limit, remote) as runtime:
        executor = runtime._executor
        kinds = {"cpu", *map(variant_kind, executor.devices)}
        given = program or storage.restore(trace.attachments, kinds)
        if given.problem:
            raise RerunError(f"This run cannot be run again. {given.problem} Record it once more.")
        arrays = Arrays(executor, given, [starting_values(data) for data in given.arrays])
        again, replay = _replay(executor, given, arrays, missing)
    arrays.clear()
    if found := differences(given, arrays.outputs, replay.reads):
        raise RerunError(
            "\n".join(["The rerun's results differ from the recorded ones.", *_some(found)])
            + "\nLook for hidden state such as `np.random`, for variants that disagree, and for "
            "a wb.W argument that is read or is not written in full."
        )
    return replace(again, attachments=trace.attachments), program


def _check_possible(trace: Trace, program: Program | None) -> None:
    if trace.predicted:
        raise RerunError(
            "A predicted run has no code or data. Call `rerun` on the run that was recorded, with "
            "the settings that you gave `simulate`."
        )
    if trace.from_starpu:
        raise RerunError(
            "A StarPU trace has no code or data, so it cannot be run again. Use `simulate` to "
            "replay it on a virtual clock."
        )
    if program is None and not trace.attachments:
        raise RerunError(
            f"This run was saved without its code and data. Record it with {_WITH_DATA}, and save "
            "it as .wbrun. `simulate` needs neither."
        )


def _replay(
    executor: Executor, program: Program, arrays: Arrays, missing: str
) -> tuple[Trace, Replay]:
    traces: list[Trace] = []
    try:
        replay = Replay(executor, program, arrays)
        script = replay.script()
        with contextlib.suppress(TaskError), recorded(executor, traces.append):
            script()
    except (WorkbenchError, TypeError, ValueError) as error:
        raise RerunError(f"The recorded calls cannot be made in this runtime. {error}") from error
    _judge(executor, program, traces[0], replay, missing)
    return traces[0], replay


def _judge(
    executor: Executor, program: Program, trace: Trace, replay: Replay, missing: str
) -> None:
    """Raise unless the same tasks have failed as in the recording."""
    odd = {time: replay.tasks[time] for time in program.outcomes}
    excused = {task._column("serial") for task in odd.values()}
    failed = trace.tasks["id"][trace.tasks["outcome"] == Outcome.FAILED].tolist()
    if new := [serial for serial in failed if serial not in excused]:
        failure = executor.failures.explain(new[0])
        said = f"{plural(len(new), 'task')} failed that had succeeded in the recording.\n{failure}"
        if missing:
            said += (
                f"\nThe stand-ins for {missing} may be the cause. To start from the real inputs, "
                f"record with {_WITH_DATA}."
            )
        raise RerunError(said) from failure
    for time, task in odd.items() if program.has_data else ():
        if program.outcomes[time] == Outcome.FAILED and task._status() != Outcome.FAILED:
            raise RerunError(
                f"The task {task._name()} failed in the recording, and did not fail again. It "
                "depends on more than its arguments, or its variants disagree."
            )


def _some(items: Sequence[str]) -> list[str]:
    more = [f"and {len(items) - _LISTED:,} more"] if items[_LISTED:] else []
    return [*items[:_LISTED], *more]
