"""A contest between us and peers, each of which may have several settings, or be absent."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from benchmarks.method import OURS, Absent, Settings, Trial, alternate
from benchmarks.report import Row, Target

# Returns a trial for each of the peer's settings, by name, or raises `Absent`.
Peer = Callable[[], Mapping[str, Trial]]


@dataclass(frozen=True)
class Contest:
    """Rows that are yet to be measured, so that they can be passed over, or fail alone."""

    figure: str
    # It is given `figure`.
    measure: Callable[[str], Iterable[Row]]


def compare(
    benchmark: str,
    figure: str,
    settings: Settings,
    ours: Trial,
    peers: Mapping[str, Peer],
    *,
    higher_is_better: bool = False,
    targets: Mapping[str, Target] | None = None,
) -> dict[str, Row]:
    """Return a row for each peer, with the peer at its best setting. `targets` are by peer."""
    entrants: dict[str, Mapping[str, Trial]] = {}
    absences = {}
    for name, peer in peers.items():
        try:
            entrants[name] = peer()
        except Absent as reason:
            absences[name] = f"absent: {reason}"
    trials = {name: trial for entrant in entrants.values() for name, trial in entrant.items()}
    samples = alternate({OURS: ours, **trials}, settings.rounds)
    median = {name: statistics.median(figures) for name, figures in samples.items()}

    def row(peer: str) -> Row:
        common = (benchmark, settings.workers, figure, median[OURS])
        kept = {name: samples[name] for name in (OURS, *entrants.get(peer, ()))}
        if peer in absences:
            return Row(*common, peer, note=absences[peer], samples=kept)
        best = (max if higher_is_better else min)(entrants[peer], key=median.__getitem__)
        return Row(*common, best, median[best], samples=kept)

    return {peer: row(peer).with_target((targets or {}).get(peer)) for peer in peers}


def beside(
    benchmark: str,
    figure: str,
    settings: Settings,
    ours: Trial,
    peer: str,
    theirs: Trial | None,
    target: Target | None = None,
) -> Row:
    """Compare with a peer that has one setting, or with None for one that needs a CUDA device."""

    def trials() -> dict[str, Trial]:
        if theirs is None:
            raise Absent("there is no CUDA device")
        return {peer: theirs}

    return compare(benchmark, figure, settings, ours, {peer: trials})[peer].with_target(target)
