"""The IPython magics. They are thin wrappers on the public functions."""

import argparse
import re
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.display import display

from workbench.api import dashboard
from workbench.codelets.c.text import plain_name, without_comments
from workbench.codelets.codelet import Codelet
from workbench.codelets.definition import make_variant
from workbench.codelets.python.functions import has_modes
from workbench.codelets.source import Source
from workbench.codelets.variant import KIND_OF_TARGET
from workbench.devices.verdicts import line_of, lines_of
from workbench.errors import CompileError, DiskFullError, TaskError
from workbench.execution.runtimes import open_runtimes
from workbench.runs.recording import record
from workbench.runs.run import Run, load
from workbench.ui.cards.runs import run_card
from workbench.ui.views import assets

_PACKAGE = f"{Path(__file__).parents[1]}/"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage()}")


# These take all words up to the next option, so `--threads n + 1` needs no quotes.
_PHRASES = ("--modes", "--threads", "--block", "--shared", "--layouts")
_OPTIONS = (
    *("--name", "--label", "--file", "--include", "--build-options", "--no-bounds-check"),
    *("--libraries", *_PHRASES),
)


def _parse_codelet_line(line: str) -> dict[str, Any]:
    parser = _Parser("%%codelet", add_help=False)
    parser.add_argument("target", nargs="?", default="numba", choices=KIND_OF_TARGET)
    parser.add_argument("--name")
    parser.add_argument("--label")
    parser.add_argument("--file", type=Path)
    parser.add_argument("--include", nargs="+", action="extend")
    parser.add_argument("--libraries", nargs="+", action="extend")
    parser.add_argument("--build-options", action="append")
    parser.add_argument("--no-bounds-check", dest="bounds_check", action="store_false")
    parser.add_argument("--repeatable", action=argparse.BooleanOptionalAction)
    for option in _PHRASES:
        parser.add_argument(option, nargs="+", action="extend")
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        parser.error(str(error))
    settings = vars(parser.parse_args(list(_attach_build_options(words))))
    for key in (option.removeprefix("--") for option in _PHRASES):
        settings[key] = settings[key] and " ".join(settings[key])
    return settings


def _attach_build_options(words: list[str]) -> Iterator[str]:
    """Write each build option as `--build-options=-DN`, or argparse would take it for its own."""
    inside = False
    for word in words:
        option, _, value = word.partition("=")
        if option in _OPTIONS:
            inside = option == "--build-options"
            word = value if inside else word
        if inside:
            yield from (f"--build-options={part}" for part in re.split(r"\s+(?=-)", word) if part)
        else:
            yield word


def _allow_empty_body(lines: list[str]) -> list[str]:
    """IPython refuses a cell magic with no body, and `--file` needs none."""
    is_alone = len(lines) == 1 and re.match(r"%%codelet\s.*--file\b", lines[0])
    return [*lines, "\n"] if is_alone else lines


class _Magics:
    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def codelet(self, line: str, cell: str) -> None:
        """Define a variant of the codelet that has the name of the cell's kernel.

        %%codelet [numba|python|c|cpp|cuda|opencl|cupy|pyopencl|numba-cuda] [--name N] [--modes y=W]
                  [--threads EXPR] [--block 16,16] [--shared EXPR] [--label L] [--layouts p=soa]
                  [--file PATH] [--include FOLDER ...] [--build-options -DN=4 ...]
                  [--libraries NAME_OR_PATH ...] [--no-bounds-check]
        """
        settings = _parse_codelet_line(line)
        target, name = settings.pop("target"), settings.pop("name")
        if name is not None and not plain_name(name).isidentifier():
            raise UsageError(f"--name {name!r} cannot be a Python name.")
        file = settings.pop("file")
        if file and without_comments(cell).strip():
            raise UsageError(
                "With --file, the cell holds only comments. Move its code to the file."
            )
        source = file or self._source(cell)
        namespace = self._shell.user_ns
        namespace.setdefault("wb", sys.modules["workbench"])
        before, made = dict(namespace), False
        try:
            variant = make_variant(target, source, name, namespace, **settings)
            known = before.get(variant.name)
            if isinstance(known, Codelet):
                known._add(variant)
            else:
                namespace[variant.name] = Codelet(variant)
            made = True
        finally:
            # Running the cell has bound plain functions, which must not pass for codelets.
            for key, value in list(namespace.items()):
                if isinstance(before.get(key), Codelet):
                    namespace[key] = before[key]
                elif not made and value is not before.get(key) and has_modes(value):
                    del namespace[key]

    def record(self, line: str, cell: str) -> None:
        """Record the cell's tasks, bind the run to NAME, and show it.

        %%record NAME [--data]

        With --data the run keeps its inputs, outputs and code, as `wb.record(data=True)` does.
        """
        words = line.split()
        name = " ".join(word for word in words if word != "--data")
        if not name.isidentifier():
            raise UsageError("Give a name for the run, as in `%%record run [--data]`.")
        source = self._source(self._shell.transform_cell(cell))
        code = compile(source.text, source.filename, "exec", dont_inherit=True)
        with record(data="--data" in words) as run:
            try:
                exec(code, self._shell.user_ns)
            finally:
                self._shell.user_ns[name] = run
        # The player has the timeline.
        figures = {"text/plain": repr(run), "text/html": run_card(run, with_timeline=False)}
        display(figures, raw=True)  # type: ignore[no-untyped-call]
        display(run.replay())  # type: ignore[no-untyped-call]

    def replay(self, line: str) -> Any:
        """Open the player on a run, a saved file, or StarPU's tasks.rec or its folder.

        %replay NAME_OR_FILE
        """
        given = line.strip().strip("'\"")
        run = self._shell.user_ns.get(given)
        if not isinstance(run, Run):
            if not given or not Path(given).expanduser().exists():
                raise UsageError(
                    f"{given!r} is neither a run nor a file. Record one with `%%record`."
                )
            run = load(given)
        return run.replay()

    def workbench(self, line: str) -> Any:
        """Show the live dashboard, or some of its panels.

        %workbench [machine] [timeline] [codelets] [links] [graph]
        """
        try:
            return dashboard(panels=line.replace(",", " ").split() or None)
        except ValueError as error:
            raise UsageError(str(error).replace("panels=", "%workbench")) from None

    def _source(self, cell: str) -> Source:
        running = self._shell.displayhook.exec_result
        number = running and running.execution_count
        # The magic is the cell's first line, and errors count it as the editor does.
        return Source.named(f"Cell In[{number or ' '}]", "\n" + cell)

    def show_failures(self, result: Any) -> None:
        for runtime in open_runtimes[:]:
            if failure := runtime._executor.failures.take_unreported():
                print(f"TaskError: {failure}", file=sys.stderr)
            if cause := runtime._executor.obstruction():
                print(f"DiskFullError: {DiskFullError.because_of(cause)}", file=sys.stderr)


def _show_message_only(error: BaseException) -> list[str]:
    return [f"{type(error).__name__}: {error}"]


def _show_callers_only(shell: Any, error: TaskError) -> Callable[[], list[str]]:
    """The message has a C kernel's line, which two screens of our own frames would bury."""
    cause = error.__cause__
    if not (cause and (line_of(cause) or lines_of(cause)[0])):
        raise AttributeError  # IPython then shows it as usual.
    kept = None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not frame.f_code.co_filename.startswith((_PACKAGE, "<call of")):
            kept = TracebackType(kept, frame, frame.f_lasti, line)
    alone = TaskError(str(error))
    vars(alone)["__notes__"] = getattr(error, "__notes__", [])
    return partial(shell.InteractiveTB.structured_traceback, TaskError, alone, kept)


def install(shell: Any) -> None:
    magics = _Magics(shell)
    shell.register_magic_function(magics.codelet, "cell", "codelet")
    shell.register_magic_function(magics.record, "cell", "record")
    shell.register_magic_function(magics.replay, "line", "replay")
    shell.register_magic_function(magics.workbench, "line", "workbench")
    shell.input_transformers_cleanup.append(_allow_empty_body)
    shell.events.register("post_run_cell", magics.show_failures)
    if hasattr(shell, "kernel"):
        script = {"application/javascript": assets.text("cards/highlight.js"), "text/plain": ""}
        display(script, raw=True)  # type: ignore[no-untyped-call]
    # The frames of a compile error are all ours. Its message has the user's line.
    CompileError._render_traceback_ = _show_message_only  # type: ignore[attr-defined]
    TaskError._render_traceback_ = property(partial(_show_callers_only, shell))  # type: ignore[attr-defined]
