"""How a C kernel fails its task: it writes a number, which the host reads once it has ended."""

from dataclasses import dataclass

_LINE = "kernel_line"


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
