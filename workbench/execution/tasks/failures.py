"""Every failure, kept until it has reached the user."""

import contextlib
import re
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, islice, takewhile
from pathlib import Path
from types import TracebackType

from workbench.basics.places import PACKAGE, place, where_raised
from workbench.basics.units import plural
from workbench.engine.constants import ABANDONED, ASIDE, CIRCULAR, HALF_WRITTEN, WITHDRAWN
from workbench.errors import TaskError

_LISTED = 5
_FRAMES_SHOWN, _CHARACTERS_SHOWN = 12, 4000
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_OTHER_CAUSES = {
    ABANDONED: "The runtime was closed before it could run.",
    HALF_WRITTEN: "It was an `acquire` block, which ended early. Write the data again.",
    WITHDRAWN: "`cancel()` was called on that task, or on one that it depends on.",
    CIRCULAR: "It waited for a tag whose task waits for it in turn.",
}
# The failures in a bundle of captured calls are numbered from its serial number in these steps.
_STEP = 2**44
# Of the failures that were reported and that nothing refers to, this many are kept for the views.
_KEPT = 100
_FORGOTTEN = "That failure has been reported before."


class Failures:
    """`in_use` returns the numbers of those that some task or data could still be asked about."""

    def __init__(self, in_use: Callable[[], set[int]], catch_up: Callable[[], None]) -> None:
        self._catch_up = catch_up
        self._in_use, self._most = in_use, 2 * _KEPT
        self.count = 0
        self._lock = threading.RLock()
        self._all: dict[int, TaskError] = {}
        self._unreported: set[int] = set()
        # Losses of data, and those of them that have been of no consequence so far.
        self.losses: set[int] = set()
        self._dormant: set[int] = set()

    def record(self, serial: int, what: str, cause: BaseException) -> TaskError:
        # The frames would keep the task's arrays alive.
        traceback.clear_frames(cause.__traceback__)
        detail = "".join(traceback.format_exception_only(cause)).strip()
        cause.__traceback__ = _users_frames(cause) or cause.__traceback__
        error = TaskError(f"{what}\n{detail}")
        error.__cause__ = cause
        with self._lock:
            self.count += serial not in self._all
            self._all[serial] = error
            self._unreported.add(serial)
        return error

    def _forget_old(self) -> None:
        """Call this without the lock, since `in_use` takes others."""
        if len(self._all) <= self._most:
            return
        with self._lock:
            old = set(list(self._all)[:-_KEPT]) - self._unreported - self.losses
        # The failures of one bundle are found by counting, so they stay or go together.
        in_use = {_order(number)[0] for number in self._in_use()} if old else set()
        with self._lock:
            in_use |= {_order(number)[0] for number in self._all.keys() - old}
            self._all = {n: error for n, error in self._all.items() if _order(n)[0] in in_use}
            self._most = len(self._all) + max(_KEPT, len(self._all) // 2)

    def record_within(self, serial: int, what: str, cause: BaseException) -> int:
        """Record the failure of one of a bundle's calls, and return its number."""
        with self._lock:
            number = serial + _STEP * (1 + len(list(self._within(serial))))
            self.record(number, what, cause)
        return number

    def _within(self, serial: int) -> Iterator[int]:
        return takewhile(self._all.__contains__, count(serial + _STEP, _STEP))

    def record_aside(self, what: str, cause: BaseException) -> None:
        """Record a failure of the user's code that is no kernel, and poisons nothing."""
        with self._lock:
            self.record(ASIDE + self.count, f"{what} {where_raised(cause)}".strip(), cause)

    @contextlib.contextmanager
    def loss(self, cause: BaseException) -> Iterator[tuple[int, Callable[[str], object]]]:
        """Yield the number of a loss of data, and what records it if there is any. See `awaken`."""
        with self._lock:
            number = ASIDE + self.count
            yield number, partial(self.record, number, cause=cause)
            if number in self._all:
                self._unreported.discard(number)
                self.losses.add(number)
                self._dormant.add(number)

    def awaken(self, cause: int) -> None:
        """Have a loss reported, now that a task or the user has had to do without its data."""
        with self._lock:
            if cause in self._dormant:
                self._dormant.remove(cause)
                self._unreported.add(cause)

    def latest(self, most: int) -> list[dict[str, str]]:
        """Describe the last few for a view, the last first. This does not report them."""
        with self._lock:
            errors = list(islice(reversed(self._all.values()), most))
        return [{"message": _bounded(str(e)), "traceback": _bounded(_frames(e))} for e in errors]

    def peek(self, cause: int) -> str:
        """Return the text of a failure, which does not count as reporting it."""
        return _OTHER_CAUSES.get(cause) or str(self._all.get(cause, ""))

    def explain(self, cause: int, consequence: str = "") -> TaskError:
        """Return the error for someone who ran into the failure `cause`, or its consequence."""
        if cause in _OTHER_CAUSES:
            return TaskError(f"{consequence} {_OTHER_CAUSES[cause]}".strip())
        self._forget_old()
        with self._lock:
            if cause not in self._all:
                return TaskError(f"{consequence} {_FORGOTTEN}".strip())
            self._unreported.discard(cause)
            self._dormant.discard(cause)
            return _combined([self._all[cause]], consequence)

    def explain_all(self, ends: Iterable[tuple[int, int]], consequence: str) -> TaskError:
        """As `explain`, for several tasks, each given by its serial number and its cause."""
        self._forget_old()
        with self._lock:
            causes = {n for serial, cause in ends for n in (cause, *self._within(serial))}
            self._unreported -= causes
            self._dormant -= causes
            errors = [self._all[n] for n in sorted(causes & self._all.keys(), key=_order)]
        words = [consequence, *(text for n, text in _OTHER_CAUSES.items() if n in causes)]
        return _combined(errors, " ".join(words)) if errors else TaskError(" ".join(words))

    def take_unreported(self, first_serial: int = 0) -> TaskError | None:
        """Return one error for the failures that nobody has seen yet."""
        if self._dormant:
            self._catch_up()
        self._forget_old()
        with self._lock:
            found = (n for n in self._unreported if _order(n)[0] >= first_serial)
            serials = sorted(found, key=_order)
            self._unreported.difference_update(serials)
            errors = [self._all[serial] for serial in serials]
        if not errors:
            return None
        return _combined(errors, f"{plural(len(errors), 'task')} failed." if errors[1:] else "")


def _order(number: int) -> tuple[int, int]:
    return number if number >= ASIDE else number % _STEP, number


def _users_frames(cause: BaseException) -> TracebackType | None:
    """Return its traceback from the first frame that is not ours."""
    frames = cause.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).is_relative_to(PACKAGE):
        frames = frames.tb_next
    return frames


def _frames(error: TaskError) -> str:
    assert error.__cause__ is not None
    cause, frames = error.__cause__, _users_frames(error.__cause__)
    text = "".join(traceback.format_exception(type(cause), cause, frames, -_FRAMES_SHOWN))
    # Compiled code leaves no frames, but the message has its line.
    return _FRAME.sub(lambda at: place(at[1], int(at[2])), text).strip() if frames else str(error)


def _bounded(text: str) -> str:
    half = _CHARACTERS_SHOWN // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n…\n{text[-half:]}"


def _combined(errors: list[TaskError], heading: str) -> TaskError:
    lines = [heading, *map(str, errors[:_LISTED])]
    if errors[_LISTED:]:
        lines.append(f"... and {len(errors) - _LISTED:,} more, which are in `.errors`.")
    combined = TaskError("\n".join(filter(None, lines)), errors)
    combined.__cause__ = errors[0].__cause__
    return combined
