"""Remote nodes in an edited machine. Each, with its own devices, is a site on one network."""

from collections.abc import Sequence
from dataclasses import replace

from workbench.models.descriptions import LinkInfo, NodeInfo, WorkerInfo, worker_names
from workbench.models.machines.parts import Parts, assumed_link

# What the notebook was measured to spend on a task or transfer of a remote node.
_DISPATCH_SECONDS = 2e-6


def with_a_remote_node(parts: Parts) -> Parts:
    """Give a machine that has none a remote twin of its host."""
    if any(node.site for node in parts.nodes):
        return parts
    host, known, index = parts.nodes[0], parts.calibration, len(parts.nodes)
    twin = NodeInfo("remote:0", host.hardware, host.capacity, speed=host.speed)
    added = [WorkerInfo(name, index) for name in worker_names(twin.name, max(parts.cpus(), 1))]
    durations = [replace(d, make=twin.make) for d in known.durations if d.make == host.make]
    return Parts(
        (*parts.nodes, twin),
        (*(replace(worker, number=None) for worker in parts.workers), *added),
        replace(
            known,
            links=(*known.links, assumed_link(0, index), assumed_link(index, 0)),
            durations=tuple(dict.fromkeys([*known.durations, *durations])),
            costs=replace(known.costs, dispatch=_DISPATCH_SECONDS),
        ),
    )


def with_their_devices(sites: Sequence[str], devices: Sequence[NodeInfo]) -> list[str]:
    """Name the local `devices`, and each site with its own. A new site is like the first."""
    own: dict[str, list[str]] = {}
    for device in devices:
        own.setdefault(device.site, []).append(device.name.removeprefix(device.site))
    local = own.pop("", [])
    first = next(iter(own.values()), [""])
    return [*local, *(site + suffix for site in sites for suffix in own.get(site, first))]


def usual_link(parts: Parts) -> LinkInfo:
    """Return a link between two sites, or else one from the host to a site, with no buses."""
    site = [node.site for node in parts.nodes]
    links = [k for k in parts.calibration.links if site[k.target] not in ("", site[k.source])]
    found = max(links, key=lambda link: bool(site[link.source]), default=assumed_link(0, 0))
    return replace(found, buses=())
