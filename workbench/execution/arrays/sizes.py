"""Whether the data of a call fits on a node, which is known before it is submitted."""

from collections.abc import Collection, Mapping, Sequence

from workbench.basics.units import format_bytes
from workbench.data.handle import Handle
from workbench.errors import TaskTooLargeError
from workbench.execution.topology import Topology
from workbench.models.models import Work
from workbench.models.nodes import Form


def fitting(
    machine: Topology,
    name: str,
    choices: Mapping[int, Work],
    handles: Sequence[Handle],
    forms: Mapping[int, Sequence[Form | None]],
    private: Collection[int],
    strided: Mapping[int, int],
) -> Mapping[int, Work]:
    """Return the choices that have room. The accesses in `private` get copies of their own."""
    needs = {}
    for node in choices:
        buffers: dict[object, int] = {}
        for index, handle in enumerate(handles):
            store, box = handle._store, handle._box
            if index in private:
                buffers[index] = handle.nbytes
            elif _needs_copy(handle, node, bool(strided[node] >> index & 1)):
                buffers[store, box] = handle.nbytes
            if node in forms and (form := forms[node][index]):
                buffers[store, box, form] = sum(form.sizes)
        needs[node] = sum(buffers.values())
    kept = {node: work for node, work in choices.items() if machine.nodes[node].fits(needs[node])}
    if not kept:
        raise _too_large(machine, name, needs, max(handles, key=lambda handle: handle.nbytes))
    return kept


def check_fits(machine: Topology, handle: Handle, node: int, action: str) -> None:
    if not machine.nodes[node].fits(handle.nbytes) and _needs_copy(handle, node):
        raise _too_large(machine, f"{action} {handle.name!r}", {node: handle.nbytes}, handle)


def _needs_copy(handle: Handle, node: int, takes_strides: bool = False) -> bool:
    store = handle._store
    return node != store.home_node or (
        store.is_packed(handle._box) and not (takes_strides and handle._region().record.fits_home)
    )


def _too_large(
    machine: Topology, what: str, needs: Mapping[int, int], largest: Handle
) -> TaskTooLargeError:
    figures = [machine.nodes[node].describe_need(nbytes) for node, nbytes in needs.items()]
    return TaskTooLargeError(
        f"{what} needs at once {', or '.join(figures)}. Cut {largest.name!r} "
        f"({format_bytes(largest.nbytes)}) into smaller tiles, or raise `memory_limit`."
    )
