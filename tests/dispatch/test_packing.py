"""Strided tiles on the host are packed, and written back, by several threads."""

import threading

import numpy as np

import workbench as wb
from workbench.dispatch import movers


@wb.codelet
def double(x: wb.RW):
    x *= 2


def test_as_many_tiles_are_copied_at_once_as_there_are_workers(monkeypatch):
    meeting, copy, met = threading.Barrier(3, timeout=30), movers._timed, []

    def copy_in_company(*args):
        met.append(meeting.wait())
        return copy(*args)

    monkeypatch.setattr(movers, "_timed", copy_in_company)
    array = np.arange(24.0).reshape(4, 6)
    with wb.Runtime(cpus=3, devices=[]):
        handle = wb.register(array)
        for tile in handle.tiles((4, 2)):
            double(tile)
        handle.unregister()
    assert len(met) == 6
    assert (array.ravel() == 2 * np.arange(24)).all()


def test_a_tile_is_packed_only_after_those_that_it_overlaps_are_written_back():
    array, expected = np.ones((256, 256)), np.ones((256, 256))
    with wb.Runtime(cpus=4, devices=[]):
        handle = wb.register(array)
        for start in range(0, 200, 5):
            double(handle[:, start : start + 50])
            expected[:, start : start + 50] *= 2
    assert (array == expected).all()
