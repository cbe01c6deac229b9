"""How a C kernel fails its task: it writes a number, which the host reads once it has ended."""

from dataclasses import dataclass

_LINE, _FOUND = "kernel_line", "checker_lines"


@dataclass(frozen=True)
class Verdict:
    """Stands last among a launch's arguments for a pointer to an `int` that starts as 0.

    `reasons` has a message and a line of the source for each other number, from 1. The
    errors are of their `kinds`, if those are given.
    """

    reasons: tuple[tuple[str, int], ...]
    kinds: tuple[type[Exception], ...] = ()

    def judge(self, number: int) -> None:
        if number:
            message, line = self.reasons[number - 1]
            raise at_line((self.kinds[number - 1] if self.kinds else RuntimeError)(message), line)


def at_line(error: Exception, line: int) -> Exception:
    vars(error)[_LINE] = line
    return error


def line_of(error: BaseException) -> int | None:
    """Return the line at which a kernel asked for `error`, if it did."""
    return getattr(error, _LINE, None)


def at_lines(error: Exception, line: int, other: tuple[str, int] | None) -> Exception:
    """Note the line at which a device's checker found `error`, and words for another with that."""
    vars(error)[_FOUND] = line, other
    return error


def lines_of(error: BaseException) -> tuple[int, tuple[str, int] | None]:
    """Return what `at_lines` was given, or 0 and None."""
    return getattr(error, _FOUND, (0, None))
