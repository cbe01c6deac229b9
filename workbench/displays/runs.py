"""The display of a run."""

from collections.abc import Callable

from workbench.analysis.display import format_rate
from workbench.analysis.summary import Summary
from workbench.displays import cards
from workbench.runs.trace import Trace
from workbench.units import format_bytes, format_seconds, plural
from workbench.views.still import as_image, miniature

# Beyond this many rows, the critical path and the explanation would keep the user waiting.
_CHEAP_ROWS = 50_000


def run_card(
    trace: Trace,
    makespan: float,
    summarise: Callable[[], Summary],
    explain: Callable[[], str],
    *,
    with_timeline: bool,
) -> str:
    tasks, moved = int((trace.tasks["codelet"] >= 0).sum()), trace.transfers["bytes"]
    detail = [plural(tasks, "task"), plural(len(trace.workers), "worker"), trace.scheduler]
    traffic = f"{len(moved):,} · {format_bytes(int(moved.sum()))}" if len(moved) else ""
    if len(trace.tasks) + len(moved) <= _CHEAP_ROWS:
        figures, words = _figures(summarise()), explain()
    else:
        figures, words = [], "For a run this large, ask for `.summary()` and `.explain()`."
    return cards.card(
        "Predicted run" if trace.predicted else "Run",
        format_seconds(makespan),
        " · ".join(filter(None, detail)),
        cards.facts([*figures, ("Transfers", traffic)]),
        cards.paragraph(words),
        as_image(miniature(trace), "The run's timeline") if with_timeline and tasks else "",
    )


def _figures(summary: Summary) -> cards.Facts:
    path = plural(len(summary.critical_tasks), "task")
    counts = {
        "Failed": summary.failed,
        "Cancelled": summary.cancelled,
        "Evictions": summary.evictions,
    }
    return [
        ("Work", f"{format_seconds(summary.work)} · workers {summary.busy_share:.0%} busy"),
        ("Critical path", f"{format_seconds(summary.critical_path)} · {path}"),
        ("Speed", f"{format_rate(summary.gflops)} GFLOP/s" if summary.gflops else ""),
        *((name, f"{count:,}") for name, count in counts.items() if count),
    ]
