"""The dispatcher's part in the express path: it grants the leases, and hears of the tasks later."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from workbench.clock import now
from workbench.core import leases, messages
from workbench.core.core import Core
from workbench.core.policies import Option
from workbench.data.store import Region
from workbench.dispatch.buffers import Buffers
from workbench.dispatch.express import Express, GraphTemplate, Template
from workbench.dispatch.jobs import Job
from workbench.engine.binding import Engine
from workbench.engine.express_records import Pace


class Leasing:
    def __init__(
        self, engine: Engine, core: Core, expresses: Mapping[int, Express], buffers: Buffers
    ) -> None:
        self._engine, self._core, self._expresses = engine, core, expresses
        self._buffers, self._policy = buffers, core.policy
        # For the tasks that have a choice, what was compared for their latest precedent.
        self._compared = WeakKeyDictionary[Pace, Sequence[Option]]()
        self._recalled: list[Express] = []
        # How many kernels in a row could have gone express, but for their predecessors.
        self._streak = 0

    def divert(self, job: Job, address: int) -> bool:
        """Send an offered task the express way if its data is in place. Say whether it went."""
        template, found = job.template, None
        if template and self._is_short(template):
            accesses = zip((region.area for region in job.regions), job.modes, strict=True)
            node = template.express.node
            found = leases.standings(self._core.memory, job.token, accesses, node, now() * 1e-9)
        if found is None:
            self._streak *= not job.launchers
            return False
        assert template is not None
        self._grant(job, template, found)
        self._streak += 1
        return bool(self._engine.send_express(address, self._streak > leases.STREAK))

    def note_landing(self, job: Job) -> None:
        """Lease what a task has used, so that the next like it needs no dispatcher."""
        template = job.template
        if template and self._is_short(template):
            moment, memory = now() * 1e-9, self._core.memory
            areas = (region.area for region in job.regions)
            found = [leases.standing(memory, a, template.express.node, moment) for a in areas]
            self._grant(job, template, found)

    def _is_short(self, template: Template) -> bool:
        """Bring the template's pace up to date, too."""
        if template.work is None:
            return bool(template.pace.expected and self._engine.state.direct)
        seconds = self._core.express_seconds(template.choices, template.express.node)
        if seconds is not None and (precedent := self._core.precedent(template.choices)):
            self._compared[template.pace] = precedent.options
        template.pace.expected = 0 if seconds is None else 1 + int(seconds * 1e9)
        return seconds is not None and bool(self._engine.state.direct)

    def _grant(self, job: Job, template: Template, found: Sequence[leases.Standing | None]) -> None:
        for region, standing in zip(job.regions, found, strict=True):
            if standing and standing.filled:
                leases.lend(self._core.memory, standing.copy)
                buffer = self._buffers.on_device(standing.copy, region.area.box)
                template.express.grant(region, standing.copy, buffer, exclusive=standing.exclusive)

    def note_policy(self) -> None:
        """A new policy is not bound by the precedents of the last."""
        if self._policy is not self._core.policy:
            self._policy = self._core.policy
            for express in self._expresses.values():
                express.forget_paces()

    def recall(self, node: int) -> None:
        self._recalled.append(express := self._expresses[node])
        self._engine.revoke(express.record.address)

    def take_returned(self) -> messages.Returned | None:
        """Return the answer to a recall whose leases are no longer in use."""
        for express in self._recalled:
            if not express.is_moving:
                self._recalled.remove(express)
                express.record.recalled = 0
                return messages.Returned(express.node)
        return None

    def learn(self, ran: Sequence[tuple[Job, int, int]]) -> None:
        """Tell the core of express tasks in order, each with its serial and nanoseconds or 0."""
        timings, used = [], dict[tuple[Express, Region], None]()
        alike: dict[Pace, tuple[Template, list[int]]] = {}
        for job, serial, nanoseconds in ran:
            template = job.template
            assert template is not None
            alike.setdefault(template.pace, (template, []))[1].append(serial)
            if nanoseconds and isinstance(template, GraphTemplate):
                template.note_time(nanoseconds)
            elif nanoseconds and template.work:
                timings.append((template.express.node, template.work, nanoseconds * 1e-9))
            for region in job.regions:
                used.pop((template.express, region), None)
                used[template.express, region] = None
        copies = [express.copy_of(region) for express, region in used]
        self._core.note_bypass(timings, copies)
        for pace, (template, serials) in alike.items():
            if len(template.choices) > 1:
                template.express.note_placements(serials, self._compared[pace])
                self._core.note_repeats(template.choices, len(serials))
            self._is_short(template)
