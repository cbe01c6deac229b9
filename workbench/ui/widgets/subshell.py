"""Messages from the browser that arrive even while a cell is running. See `subshell.js`."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

_TARGET = "workbench.dashboard"

Receiver = Callable[[dict[str, Any]], None]
# By the ids of their widgets.
receivers: dict[str, Receiver] = {}


class _Listener:
    """Each message opens a comm of its own.

    ipykernel 7.4 takes a message on a widget's comm to the shell that last wrote to it, which is
    the busy one. Such a message also fires `post_execute`, which would take the cell's figures.
    """

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._note_cell()
        shell.events.register("pre_run_cell", self._note_cell)
        shell.kernel.comm_manager.register_target(_TARGET, self._receive)

    def _note_cell(self, _info: object = None) -> None:
        self._cell = self._shell.get_parent()

    def _receive(self, opened: Any, message: dict[str, Any]) -> None:
        # The output of other threads goes with the latest message, and belongs with the cell.
        contextvars.copy_context().run(self._shell.set_parent, self._cell)
        # No page keeps the other end, and each would complain on being told that it has closed.
        opened.publish_msg = lambda *_, **__: None
        opened.close()
        data = message["content"]["data"]
        if receiver := receivers.get(data["widget"]):
            receiver(data["content"])


@functools.cache
def listen() -> bool:
    """Start listening if this is a kernel that has subshells, and say whether it is."""
    shell: Any = get_ipython()
    features = getattr(getattr(shell, "kernel", None), "kernel_info", {}).get("supported_features")
    if has_subshells := "kernel subshells" in (features or ()):
        _Listener(shell)
    return has_subshells
