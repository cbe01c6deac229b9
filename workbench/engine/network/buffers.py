"""The buffers in a worker's own memory."""

from __future__ import annotations

import mmap

from workbench.engine.language.primitives import advise, free, reallocate
from workbench.engine.language.records import create
from workbench.engine.memory.copies import size_class
from workbench.engine.network import tables
from workbench.engine.network.records import Memory, Network

# A fault for each small page costs more than the data takes to arrive. Neighbours share huge ones.
_HUGE_BYTES, _HUGE_PAGES = 2**20, getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)
_PAGE_BYTES = mmap.PAGESIZE


def memory_of(network: Network, buffer: int, nbytes: int) -> Memory:
    """Return none if there is no room for it."""
    memory = Memory(tables.find(network.buffers, buffer).address)
    if memory:
        return memory
    data = reallocate(0, size_class(nbytes))  # The engine gives it to any copy of that class.
    if not data:
        return Memory(0)
    if nbytes >= _HUGE_BYTES:
        advise(data - data % _PAGE_BYTES, data % _PAGE_BYTES + size_class(nbytes), _HUGE_PAGES)
    memory = create(Memory, 0)
    memory.data, memory.nbytes, memory.users = data, nbytes, 1
    network.held_bytes += nbytes
    tables.insert(network.buffers, memory.address, buffer)
    return memory


def let_go_of(memory: Memory) -> None:
    memory.users -= 1
    if not memory.users:
        free(memory.data)
        free(memory.address)


def free_memory_of(network: Network, buffer: int) -> None:
    memory = Memory(tables.find(network.buffers, buffer).address)
    if memory:
        tables.remove(network.buffers, memory.address)
        network.held_bytes -= memory.nbytes
        let_go_of(memory)
