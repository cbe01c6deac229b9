import numpy as np
import pytest

from workbench.devices.pool import Pool
from workbench.engine.memory.copies import size_class


class Memory:
    """A device with `room` bytes, whose buffers are lists of their size."""

    def __init__(self, room=2**40, limit=None, most_cached=2**40):
        self.room, self.held, self.made = room, 0, 0
        self.pool = Pool(
            self.create, self.release, limit=limit, most_cached=most_cached, largest=room
        )

    def create(self, nbytes):
        if self.held + nbytes > self.room:
            raise MemoryError
        self.held, self.made = self.held + nbytes, self.made + 1
        return [nbytes]

    def release(self, buffer):
        self.held -= buffer.pop()


@pytest.mark.parametrize("nbytes", [0, 1, 257, 10**4, 2**20, 2**20 + 1, 10**9, 10**11])
def test_rounding_wastes_little(nbytes):
    assert max(nbytes, 1) <= size_class(nbytes) <= nbytes + min(max(256, nbytes / 32), 2**21)


def test_a_freed_buffer_serves_a_similar_size():
    memory = Memory()
    for nbytes in range(10**6, 10**6 + 100):
        memory.pool.free(memory.pool.allocate(nbytes))
    assert memory.made == 1


@pytest.mark.parametrize("bound", ["limit", "room"])
def test_ever_changing_sizes_stay_within_bounds(bound):
    rng, live, memory = np.random.default_rng(0), [], Memory(**{bound: 2**20})
    for nbytes in map(int, rng.integers(1, 2**19, 2000)):
        while sum(buffer[0] for buffer in live) + size_class(nbytes) > 2**20:
            memory.pool.free(live.pop(rng.integers(len(live))))
        live.append(memory.pool.allocate(nbytes))
        assert live[-1][0] >= nbytes
        assert memory.held <= 2**20
    memory.pool.close()
    memory.pool.free(live[0])
    assert memory.held == 0


def test_little_is_kept_of_what_is_freed():
    memory = Memory(most_cached=4096)
    for buffer in [memory.pool.allocate(nbytes) for nbytes in (*[1024] * 10, 8192)]:
        memory.pool.free(buffer)
    assert memory.held == 4096
