"""What `showing.ui` is. Widgets need a notebook's packages, so they are imported late."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.analysis.summary import Summary
from workbench.displays import charts, checks, codelets, handles, runs, runtimes
from workbench.formats import page
from workbench.grids import Grid
from workbench.run import Run
from workbench.runs.trace import Trace

chart, write_page = charts.chart, page.write
card = functools.singledispatch(repr)
card.register(checks.check_card)
card.register(codelets.codelet_card)
card.register(handles.composite_card)
card.register(handles.handle_card)
card.register(handles.tiles_card)
card.register(runs.run_card)
card.register(runtimes.runtime_card)
card.register(runtimes.task_card)


def player(run: Run, panels: str | Sequence[str] | None) -> Any:
    from workbench import widgets

    return widgets.player(run._trace, panels)


def comparison(compared: Mapping[str, tuple[Trace, Summary]], figures: Grid) -> Any:
    from workbench import widgets

    return widgets.comparison(compared, figures)
