"""How a C kernel fails its task: it writes a number, which the host reads once it has ended."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Verdict:
    """Stands last among a launch's arguments for a pointer to an `int` that starts as 0.

    `reasons` has a message and a line of the source for each other number, from 1.
    """

    reasons: tuple[tuple[str, int], ...]

    def judge(self, number: int) -> None:
        if number:
            message, line = self.reasons[number - 1]
            raise KernelFailure(message, line)


class KernelFailure(RuntimeError):
    def __init__(self, message: str, line: int) -> None:
        super().__init__(message, line)
        self.message, self.line = message, line

    def __str__(self) -> str:
        return self.message
