"""Why a task went to its node: a sentence, and the estimates that the scheduler compared."""

from collections.abc import Sequence
from typing import Any

from workbench.basics.units import format_seconds
from workbench.models.policies import Option
from workbench.traces.trace import Errand, Outcome, Reason, Table, Trace

_MOST_OPTIONS = 6


def placement(trace: Trace, task: Any, estimates: Table) -> dict[str, Any]:
    options = [Option(trace.nodes[row[1]].name, *row[3:]) for row in estimates.tolist()]
    reasons = estimates["reason"].tolist()
    chosen = next((option for option, why in zip(options, reasons, strict=True) if why), None)
    best = sorted(options, key=lambda option: (option is not chosen, option.finish))[:_MOST_OPTIONS]
    return {
        "why": _reasoned(trace.scheduler, Reason(max(reasons)), chosen, options)
        if chosen
        else _without_estimates(trace, task),
        "options": [
            {
                "node": option.node,
                "chosen": option is chosen,
                "wait": max(option.worker_free, option.inputs_exist),
                "transfer": option.transfer,
                "conversion": option.conversion,
                "duration": option.duration,
                "finish": option.finish,
                "missing": option.missing_bytes,
            }
            for option in options
            if option in best
        ],
        "omitted": len(options) - len(best),
    }


def _reasoned(scheduler: str, reason: Reason, chosen: Option, options: Sequence[Option]) -> str:
    node, others = chosen.node, [option for option in options if option is not chosen]
    match reason:
        case Reason.TRIAL:
            return f"It went to {node} to be timed there, whatever the estimates said."
        case Reason.IDLE:
            return f"{node} was the first to have room for it. The estimates played no part."
        case Reason.STOLEN:
            return f"{node} had nothing to do, and stole it from another node's queue."
        case Reason.REPEATED:
            return (
                f"A task like it had just gone to {node}, and its own data was there too, so it "
                "followed. The estimates are that task's."
            )
    if not others:
        return f"Only {node} could take it at the time."
    if scheduler == "lws":
        tied = any(option.missing_bytes <= chosen.missing_bytes for option in others)
        return (
            f"No node had more of its data than {node}, and none with as much was free sooner."
            if tied
            else f"{node} had the most of its data."
        )
    if scheduler not in ("dmda", "dmdas", ""):
        return f"The policy {scheduler} chose {node}."
    return _by_finish(chosen, min(others, key=lambda option: option.finish))


def _by_finish(chosen: Option, rival: Option) -> str:
    if chosen.finish <= rival.finish:
        return (
            f"It was expected to finish first on {chosen.node}: in "
            f"{format_seconds(chosen.finish)}, against {format_seconds(rival.finish)} on "
            f"{rival.node}."
        )
    gain = format_seconds(chosen.finish - rival.finish)
    sooner = f"It was expected to finish {gain} sooner on {rival.node}"
    if rival.duration <= chosen.duration:
        return f"{sooner}, but the scheduler chose {chosen.node}."
    if 2 * (rival.transfer - chosen.transfer) > chosen.duration:
        return (
            f"{sooner}, but it runs slower there, and moving its data there and back would take "
            f"longer than running it on {chosen.node}."
        )
    return (
        f"{sooner}, but to run for {format_seconds(rival.duration)} there, against "
        f"{format_seconds(chosen.duration)} on {chosen.node}. A slower node must gain more."
    )


def _without_estimates(trace: Trace, task: Any) -> str:
    if task["worker"] < 0:
        if task["outcome"] == Outcome.PENDING:
            return "It has not started, and may still go to any node that can run it."
        return "It never reached a worker."
    node = trace.nodes[trace.workers[task["worker"]].node]
    if trace.from_starpu and not trace.predicted:
        return f"StarPU's traces do not say why a task went to {node.name}."
    if Errand.CONVERSION in trace.errands["errand"][trace.errands["task"] == task["id"]]:
        return f"It changes the layout of data on {node.name}, for another task."
    recipe = trace.recipes[task["recipe"]] if task["recipe"] >= 0 else None
    if recipe and recipe.on:
        return f"There was no choice: the call asked for on={recipe.on!r}."
    rivals = {trace.nodes[worker.node] for worker in trace.workers} - {node}
    if not rivals:
        return f"There was no choice: only {node.name} has workers."
    if recipe and {work.kind for work in recipe.works}.isdisjoint({"", *(n.kind for n in rivals)}):
        return f"There was no choice: no node but {node.name} has a variant for it."
    return f"The run has no estimates for it, and does not say why it went to {node.name}."
