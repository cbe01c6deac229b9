from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.machines.folders import files, write


@pytest.fixture
def machine():
    return wb.Machine.load(Path(__file__).with_name("version-1.json"))


@pytest.fixture
def attila(starpu_data):
    return wb.Machine.load(starpu_data / "machines/attila")


def buses(machine, source, target):
    names, calibration = [node.name for node in machine._nodes], machine._calibration
    ends = names.index(source), names.index(target)
    (link,) = [link for link in calibration.links if (link.source, link.target) == ends]
    return {bus.name: bus.bandwidth for bus in map(calibration.buses.__getitem__, link.buses)}


def changes(before, after):
    return {key: value for key, value in after.items() if before.get(key) != value}


def test_edits_change_a_prediction_as_worked_out_on_paper(tmp_path):
    """Four tasks each fetch 1,000 bytes in 1 + 10 µs, and take 10 µs on a card or 100 on a core."""
    box = wb.Machine.load(write(tmp_path, files()))
    record = (
        "JobId: {0}\nName: work\nModel: work\nFootprint: 0000abcd\nWorkerId: 0\nMemoryNode: 0\n"
        "StartTime: 0\nEndTime: 1\nHandles: {0}\nModes: R\nSizes: 1000\n\n"
    )
    (tmp_path / "tasks.rec").write_text("".join(map(record.format, range(1, 5))))
    run = wb.load(tmp_path / "tasks.rec")

    def microseconds(**edits):
        return pytest.approx(run.simulate(machine=box.edited(**edits)).makespan * 1e6)

    assert microseconds(devices=[], cpus=1) == 400
    assert microseconds(devices=[], cpus=4) == 100
    assert microseconds(devices=[], cpus=2, speed=4) == 50
    # The makespan begins with the first task, and each later one waits for its data.
    assert microseconds(cpus=0) == 3 * 11 + 10
    assert microseconds(cpus=0, latency="5us", bandwidth="50MB/s") == 3 * 25 + 10
    assert microseconds(cpus=0, latency=0, bandwidth="1TB/s", speed={"cuda": 2}) == 4 * 5
    assert microseconds(cpus=0, latency=0, bandwidth="1TB/s", devices={"cuda": 2}) == 2 * 10


def test_an_edit_leaves_the_original_and_all_else_alone(machine):
    edited = machine.edited(cpus=np.int64(5))
    assert (machine.cpus, edited.cpus) == (2, 5)
    assert (edited._nodes, edited._calibration) == (machine._nodes, machine._calibration)
    assert {worker.number for worker in edited._workers} == {None}
    assert machine.edited() == machine.edited(cpus=2, devices={"cuda": 1}) == machine
    with pytest.raises(AttributeError):
        machine.cpus = 3


def test_a_second_gpu_is_a_twin_with_its_own_slot_on_the_same_host(machine):
    edited = machine.edited(devices={"cuda": 2})
    assert [node.name for node in edited._nodes][1:] == ["cuda:0", "opencl:0", "cuda:1", "disk"]
    assert [(w.name, w.node, w.number) for w in edited._workers][-1] == ("cuda:1", 3, None)
    assert edited._nodes[3].make == edited._nodes[1].make
    assert (edited.memory["cuda:1"], edited.speed["cuda:1"]) == (2**32, 2)
    twins = {("host", "cuda:1"): 10e9, ("cuda:1", "host"): 12e9}
    assert edited.bandwidth == machine.bandwidth | twins
    assert buses(edited, "host", "cuda:1") == {"Host": 18e9, "slot of cuda:1": 12e9}
    assert buses(edited, "host", "cuda:0") == buses(machine, "host", "cuda:0")
    alone = machine.edited(devices=["cuda"]).edited(devices=["cuda:0", "cuda:1"])
    assert buses(alone, "host", "cuda:1") == buses(edited, "host", "cuda:1")


def test_a_twin_reaches_the_other_cards_as_its_original_does(attila):
    edited = attila.edited(devices={"cuda": 4})
    assert len(edited.bandwidth) == 5 * 4
    assert edited.bandwidth["cuda:2", "cuda:3"] == attila.bandwidth["cuda:2", "cuda:0"]
    assert edited.bandwidth["cuda:0", "cuda:3"] == attila.bandwidth["cuda:0", "cuda:1"]
    assert {name for name in buses(edited, "cuda:0", "cuda:3") if "00.0" in name} == {
        "PCI:0000:02:00.0 up",
        "PCI:0000:02:00.0 down of cuda:3",
    }


@pytest.mark.parametrize("devices", [{"cuda": 0}, ["opencl"], ("opencl:0",)], ids=str)
def test_a_device_goes_with_its_worker_links_and_slot(machine, devices):
    edited = machine.edited(devices=devices)
    assert [(worker.name, worker.node) for worker in edited._workers][2:] == [("opencl:0", 1)]
    assert edited.latency == {k: v for k, v in machine.latency.items() if "cuda:0" not in k}
    assert [bus.name for bus in edited._calibration.buses] == ["Host"]


def test_a_faster_link_widens_its_buses_in_proportion(machine):
    edited = machine.edited(bandwidth={"cuda": "48 GB/s"})
    expected = {("host", "cuda:0"): 48e9, ("cuda:0", "host"): 48e9}
    assert changes(machine.bandwidth, edited.bandwidth) == expected
    assert buses(edited, "host", "cuda:0") == {"Host": 72e9, "slot": 48e9}
    assert buses(machine.edited(bandwidth=1e6), "host", "cuda:0") == {"Host": 18e9, "slot": 12e9}


def test_one_value_is_for_all_devices_and_not_for_the_disk(machine):
    edited = machine.edited(latency="7µs", memory="1.5GiB", speed=3)
    assert changes(machine.latency, edited.latency) == {
        ends: pytest.approx(7e-6) for ends in machine.latency if "disk" not in ends
    }
    assert changes(machine.memory, edited.memory) == dict.fromkeys(machine.devices, 3 * 2**29)
    assert [node.limit for node in edited._nodes] == [2**30, None, None, None]
    assert edited.speed == {"host": 3, "cuda:0": 3, "opencl:0": 3}


def test_a_pair_counts_for_more_than_a_name_and_a_name_for_more_than_a_kind(attila):
    rates = attila.edited(bandwidth={("host", "cuda:2"): 1, "cuda:1": 2, "cuda": 3}).bandwidth
    assert [rates["host", f"cuda:{index}"] for index in range(3)] == [3, 2, 1]
    assert (rates["cuda:2", "host"], rates["cuda:0", "cuda:1"], rates["cuda:0", "cuda:2"]) == (
        3,
        2,
        3,
    )
    one = attila.edited(bandwidth={"cuda:1": 2}).bandwidth
    assert changes(attila.bandwidth, one).keys() == {("host", "cuda:1"), ("cuda:1", "host")}


def test_a_pair_of_devices_gets_a_direct_link(machine):
    edited = machine.edited(devices={"cuda": 2}, bandwidth={("cuda", "cuda"): "300GB/s"})
    assert edited.bandwidth["cuda:0", "cuda:1"] == edited.bandwidth["cuda:1", "cuda:0"] == 3e11


@pytest.mark.parametrize(
    ("edits", "error", "words"),
    [
        ({"cpus": -1}, ValueError, "cpus= is from 0"),
        ({"cpus": 2.0}, TypeError, "whole number"),
        ({"cpus": 0, "devices": []}, ValueError, "no worker"),
        ({"devices": "cuda"}, TypeError, "count by kind"),
        ({"devices": {"gpu": 2}}, ValueError, "not 'gpu'"),
        ({"devices": {"cuda": 10**9}}, ValueError, "from 0 to 64"),
        ({"devices": ["remote:0/cuda:0"]}, ValueError, "no remote/cuda device to copy"),
        ({"devices": {"remote": 257}}, ValueError, "from 0 to 256"),
        ({"devices": ["host"]}, ValueError, "no device"),
        ({"bandwidth": "50Gb/s"}, ValueError, "such as '50GB/s'"),
        ({"bandwidth": 0}, ValueError, "must be from"),
        ({"bandwidth": {"cuda:1": 1}}, ValueError, "'cuda:1', which this machine lacks"),
        ({"bandwidth": {"host": 1}}, ValueError, "by its device"),
        ({"bandwidth": {("cuda", "disk"): 1}}, ValueError, "can be no link"),
        ({"bandwidth": 1e9, "devices": []}, ValueError, "this machine has none"),
        ({"latency": float("nan")}, ValueError, "must be from 0"),
        ({"latency": True}, TypeError, "in seconds"),
        ({"speed": {"disk": 2}}, ValueError, "bandwidth="),
        ({"memory": {"host": "1GiB"}}, ValueError, "memory_limit="),
    ],
    ids=str,
)
def test_a_wrong_edit_is_refused(machine, edits, error, words):
    with pytest.raises(error, match=words):
        machine.edited(**edits)
