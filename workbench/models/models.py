"""What tasks and transfers are expected to cost, and what is worth measuring next."""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from workbench.models.knowledge import MAX_SECONDS, MIN_SECONDS, Knowledge
from workbench.models.links import DEFAULT_LATENCY, DEFAULT_SECONDS_PER_BYTE, TELLING_BYTES, Link
from workbench.models.profile import Profile

# A device that other sizes have shown to be this many times slower gets no trial of a new size.
_HOPELESS = 30
_PROFILES_KEPT = 512
_UNKNOWN = Profile({})
_FIRST = ", first"
# What follows this in a footprint decides the cost, so that other calls say nothing of it.
APART = ";"


class Work(NamedTuple):
    """What decides how long a task takes on a given device."""

    # A hash of the source. One that starts with "~" means nothing in another process.
    variant: str
    # The arguments' dtypes and shapes, and the launch geometry.
    footprint: str
    # The bytes of all array arguments.
    size: int

    @property
    def model(self) -> str:
        """The name of all the work whose durations differ only by its size."""
        return "".join((self.variant, *self.footprint.partition(APART)[1:]))


# Kinds of device that could run one task, each with the work that it would do.
Candidates = Sequence[tuple[str, Work]]


class Models:
    """Durations per kind of device, variant and footprint, and costs per link. All in seconds."""

    def __init__(self, stored: Knowledge | None = None) -> None:
        self._stored = stored or Knowledge()
        # Only what is used is unpacked from `_stored`, so starting costs nothing.
        self._profiles: OrderedDict[tuple[str, str], Profile] = OrderedDict()
        self._links: dict[tuple[str, str], Link] = {}
        self._measured: set[tuple[str, str]] = set()

    def duration(self, device: str, work: Work) -> float | None:
        """Return the expected duration, or None if the variant has never run on the device."""
        profile = self._profiles.get((device, work.model)) or self._peek(device, work)
        return profile.duration(work[1:])

    def is_calibrated(self, device: str, work: Work) -> bool:
        return self._peek(device, work).is_calibrated(work[1:])

    def record_duration(self, device: str, work: Work, seconds: float) -> None:
        if 0 <= seconds <= MAX_SECONDS:
            self._use(device, work).record(
                work[1:], seconds if seconds > MIN_SECONDS else MIN_SECONDS
            )
            self._measured.add((device, work.model))

    def trials(self, candidates: Candidates) -> list[int]:
        """Return the candidates that should run such a task to measure it, most needed first.

        One that is not calibrated, as is any whose duration is None, is listed until its samples
        arrive, so the caller must limit the trials under way. A re-try is listed until placed.
        """
        needs = []
        for index, (device, work) in enumerate(candidates):
            profile = self._profiles.get((device, work.model)) or self._peek(device, work)
            shape = work[1:]
            calibrated = profile.is_calibrated(shape)
            if not calibrated and self._slowdown(device, work, candidates)[0] < _HOPELESS:
                needs.append((False, profile.runs(shape), profile.duration(shape) or 0.0, index))
            elif (timing := profile.timing(shape)) is not None and timing.is_due():
                price = profile.duration(shape) or 0.0
                if timing.affords_retry(price, measured=calibrated):
                    needs.append((True, 0, price, index))
        return [need[-1] for need in sorted(needs)] if needs else []

    def note_placement(self, candidates: Candidates, chosen: int, tasks: int = 1) -> None:
        """Count tasks towards the re-tries of the candidates that did not get them."""
        device, work = candidates[chosen]
        profile, shape = self._use(device, work), work[1:]
        profile.placed_timing(shape).note_chosen()
        spent = profile.duration(shape)
        if spent is None:
            return
        seen = [candidates[chosen]]
        for candidate in candidates:
            if candidate in seen:
                continue
            seen.append(candidate)
            device, work = candidate
            profile, shape = self._use(device, work), work[1:]
            if not profile.is_calibrated(shape):
                slowdown, rivals = self._slowdown(device, work, candidates)
                if slowdown >= _HOPELESS:
                    # A rival may have shown that the cost grows faster than this one could know.
                    profile.expect_at_least(work.size, slowdown * rivals)
            timing = profile.placed_timing(shape)
            # One that lost to its queue or its transfers would gain nothing from a new sample.
            if (profile.duration(shape) or 0.0) > spent:
                timing.note_passed_over(spent, tasks)

    def transfer(self, source: str, target: str, nbytes: int) -> float:
        link = self._links.get((source, target))
        if link is None:
            if (source, target) not in self._stored.links:
                return DEFAULT_LATENCY + nbytes * DEFAULT_SECONDS_PER_BYTE
            link = self._add_link(source, target)
        return link.seconds(nbytes)

    def link(self, source: str, target: str) -> tuple[float, float]:
        """Return the latency and the seconds per byte."""
        latency = self.transfer(source, target, 0)
        return latency, max(self.transfer(source, target, 2**40) - latency, MIN_SECONDS) / 2**40

    def known(self, devices: Collection[str]) -> list[tuple[str, Work]]:
        """Return all the work that has been timed on these kinds of device."""
        shapes: dict[tuple[str, str], Iterable[tuple[str, int]]] = {**self._stored.durations}
        shapes.update({key: profile.footprints for key, profile in self._profiles.items()})
        return [
            (device, Work(model.partition(APART)[0], *shape))
            for (device, model), known in shapes.items()
            if device in devices
            for shape in known
        ]

    def record_transfer(self, source: str, target: str, nbytes: int, seconds: float) -> None:
        # A clock too coarse to see a transfer says nothing of the link.
        if MIN_SECONDS <= seconds <= MAX_SECONDS:
            link = self._links.get((source, target)) or self._add_link(source, target)
            link.record(int(nbytes), seconds)

    def record_first_transfer(self, source: str, target: str, nbytes: int, seconds: float) -> None:
        """These are also kept as a link of their own, which only simulations use."""
        if nbytes >= TELLING_BYTES:
            self.record_transfer(source, target + _FIRST, nbytes, seconds)

    def first_transfer(self, source: str, target: str) -> float | None:
        """Return the seconds more that each byte of a region's first transfer takes, if known."""
        pair = (source, target + _FIRST)
        link = self._links.get(pair) or Link(self._stored.links.get(pair, ()))
        if not (transfers := link.largest()):
            return None
        lost = sum(seconds - self.transfer(source, target, n) for n, seconds in transfers)
        return max(lost, 0.0) / sum(nbytes for nbytes, _ in transfers)

    def has_news(self) -> bool:
        """Say whether anything worth storing was learned since `mark_saved`."""
        return any(link.has_news for link in self._links.values()) or any(
            self._profiles[key].has_news() for key in self._measured if _is_portable(key)
        )

    def merged_into(self, stored: Knowledge) -> Knowledge:
        """Return `stored`, to which others may have added, with the samples not yet saved."""
        durations, links = dict(stored.durations), dict(stored.links)
        for key, profile in self._profiles.items():
            if _is_portable(key) and (records := profile.merged_into(durations.pop(key, {}))):
                durations[key] = records
        for pair, link in self._links.items():
            links[pair] = link.merged_into(links.pop(pair, ()))
        return Knowledge(durations, links)

    def mark_saved(self) -> None:
        for key in self._measured:
            self._profiles[key].mark_saved()
        self._measured.clear()
        for link in self._links.values():
            link.mark_saved()

    def _slowdown(self, device: str, work: Work, candidates: Candidates) -> tuple[float, float]:
        """Return the most times slower than a rival that a candidate is, and the rival's time."""
        profile, worst = self._peek(device, work), (0.0, 0.0)
        for other, theirs in candidates:
            rival = self._peek(other, theirs)
            if rival is not profile:
                slowdown = profile.slowdown(work[1:], rival, theirs[1:])
                worst = max(worst, (slowdown, rival.duration(theirs[1:]) or 0.0))
        return worst

    def _peek(self, device: str, work: Work) -> Profile:
        key = device, work.model
        known = key in self._profiles or key in self._stored.durations
        return self._use(device, work) if known else _UNKNOWN

    def _use(self, device: str, work: Work) -> Profile:
        key = device, work.model
        profile = self._profiles.get(key)
        if profile is not None:
            self._profiles.move_to_end(key)
            return profile
        profile = self._profiles[key] = Profile(self._stored.durations.get(key, {}))
        if len(self._profiles) > _PROFILES_KEPT:
            self._measured.discard(self._profiles.popitem(last=False)[0])
        return profile

    def _add_link(self, source: str, target: str) -> Link:
        link = self._links[source, target] = Link(self._stored.links.get((source, target), ()))
        return link


def _is_portable(key: tuple[str, str]) -> bool:
    return not key[1].startswith("~")
