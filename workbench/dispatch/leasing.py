"""The dispatcher's part in the express path: it grants the leases, and hears of the tasks later."""

from collections.abc import Mapping, Sequence

from workbench.clock import now
from workbench.core import leases, messages
from workbench.core.core import Core
from workbench.data.store import Region
from workbench.dispatch.buffers import Buffers
from workbench.dispatch.express import Express, GraphTemplate, Template
from workbench.dispatch.jobs import Job
from workbench.engine.binding import Engine


class Leasing:
    def __init__(
        self, engine: Engine, core: Core, expresses: Mapping[int, Express], buffers: Buffers
    ) -> None:
        self._engine, self._core, self._expresses = engine, core, expresses
        self._buffers = buffers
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
        node = self._core.nodes[template.express.node]
        seconds = self._core.models.duration(node.make, template.work)
        is_short = leases.is_short(seconds, node)
        template.pace.expected = 1 + int((seconds or 0) * 1e9) if is_short else 0
        return is_short and bool(self._engine.state.direct)

    def _grant(self, job: Job, template: Template, found: Sequence[leases.Standing | None]) -> None:
        for region, standing in zip(job.regions, found, strict=True):
            if standing and standing.filled:
                leases.lend(self._core.memory, standing.copy)
                buffer = self._buffers.on_device(standing.copy, region.area.box)
                template.express.grant(region, standing.copy, buffer, exclusive=standing.exclusive)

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

    def learn(self, ran: Sequence[tuple[Job, int]]) -> None:
        """Tell the core of express tasks, each with its nanoseconds or 0, in the order they ran."""
        timings, templates, used = [], dict[Template, None](), dict[tuple[Express, Region], None]()
        for job, nanoseconds in ran:
            template = job.template
            assert template is not None
            templates[template] = None
            if nanoseconds and isinstance(template, GraphTemplate):
                template.note_time(nanoseconds)
            elif nanoseconds and template.work:
                timings.append((template.express.node, template.work, nanoseconds * 1e-9))
            for region in job.regions:
                used.pop((template.express, region), None)
                used[template.express, region] = None
        copies = [express.copy_of(region) for express, region in used]
        self._core.note_bypass(timings, copies)
        for template in {template.pace: template for template in templates}.values():
            self._is_short(template)
