"""What `Codelet.check` returns."""

import textwrap
from dataclasses import dataclass

from workbench.basics.showing import HasCard
from workbench.basics.units import plural
from workbench.codelets.tools.differences import Difference


@dataclass(frozen=True)
class Outcome:
    """`verdict` is "reference", "agrees", "differs", "failed" or "skipped"."""

    variant: str
    verdict: str
    message: str = ""
    differences: tuple[Difference, ...] = ()


@dataclass(frozen=True, repr=False)
class Check(HasCard):
    """It is true if two or more variants ran, and none failed or differs from the first."""

    codelet: str
    outcomes: tuple[Outcome, ...]

    def __bool__(self) -> bool:
        return bool(self._count("agrees")) and not self._count("differs", "failed")

    def _count(self, *verdicts: str) -> int:
        return sum(outcome.verdict in verdicts for outcome in self.outcomes)

    def _headline(self) -> str:
        ran = len(self.outcomes) - self._count("skipped")
        if wrong := self._count("differs", "failed"):
            return f"{wrong} of {plural(ran, 'variant')} went wrong."
        if ran > 1:
            return f"{ran} variants agree."
        return f"{'Only one' if ran else 'No'} variant ran, so nothing was compared."

    def __repr__(self) -> str:
        lines = [f"{self.codelet}: {self._headline()}"]
        for outcome in self.outcomes:
            lines.append(f"  {outcome.variant}: {outcome.verdict}")
            details = filter(None, [outcome.message, *map(str, outcome.differences)])
            lines += [textwrap.indent(detail, "    ") for detail in details]
        return "\n".join(lines)
