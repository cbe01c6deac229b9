"""Machines with remote nodes."""

import pytest

import workbench as wb
from workbench.models.descriptions import Calibration, Duration, LinkInfo, NodeInfo, WorkerInfo

NAMES = ["host", "remote:0", "remote:0/cuda:0"]
NETWORK, INSIDE = 1e9, 20e9


@pytest.fixture
def one_site():
    links = [LinkInfo(*ends, 1e-4, NETWORK) for ends in ((0, 1), (1, 0), (0, 2), (2, 0))]
    links += [LinkInfo(*ends, 1e-5, INSIDE) for ends in ((1, 2), (2, 1))]
    workers = WorkerInfo("remote:0.0", 1), WorkerInfo("remote:0.1", 1), WorkerInfo(NAMES[2], 2)
    nodes = tuple(NodeInfo(name, "X", 2**30) for name in NAMES)
    return wb.Machine(nodes, workers, Calibration(tuple(links)))


def test_a_new_remote_node_has_the_firsts_threads_and_devices(one_site, tmp_path):
    many = one_site.edited(devices={"remote": 64})
    assert many.devices[-2:] == ("remote:63", "remote:63/cuda:0") and len(many.devices) == 128
    assert [w.name for w in many._workers[-3:]] == ["remote:63.0", "remote:63.1", many.devices[-1]]
    assert many.edited(devices={"remote": 1}).bandwidth == one_site.bandwidth
    assert repr(many) == "<Machine: 0 CPUs, 64 × remote, 64 × remote/cuda>"
    assert len(str(many).splitlines()) < 10
    few = one_site.edited(devices={"remote": 3})
    few.save(tmp_path / "few.json")
    assert wb.Machine.load(tmp_path / "few.json") == few


def test_links_between_sites_cross_the_network_and_those_within_one_do_not(one_site):
    edited = one_site.edited(devices={"remote": 3})
    for machine, network in (edited, NETWORK), (edited.edited(bandwidth={"remote": 5}), 5):
        assert len(machine.bandwidth) == 7 * 6
        for (source, target), bandwidth in machine.bandwidth.items():
            assert bandwidth == (INSIDE if source[:8] == target[:8] else network)


@pytest.mark.parametrize(
    ("devices", "names"),
    [
        ({"remote/cuda": 0, "remote": 2}, "remote:0 remote:1"),
        ({"remote/cuda": 2}, "remote:0 remote:0/cuda:0 remote:0/cuda:1"),
        ({"remote/cuda": 2, "remote": 2}, "remote:0 remote:0/cuda:0 remote:1 remote:1/cuda:0"),
        (["remote"], "remote:0 remote:0/cuda:0"),
        (["remote:0/cuda:0"], "remote:0/cuda:0"),
    ],
    ids=str,
)
def test_remote_devices_are_counted_and_named(one_site, devices, names):
    assert sorted(one_site.edited(devices=devices).devices) == names.split()


def test_a_remote_gpu_goes_by_its_most_exact_name(one_site):
    assert one_site.edited(speed={"cuda": 3, "remote": 2}).speed == dict(
        zip(NAMES, (1, 2, 3), strict=True)
    )
    with pytest.raises(ValueError, match="needs a remote node"):
        one_site.edited(devices={"remote": 0, "remote/cuda": 1})


def test_a_first_remote_node_is_like_the_host_and_the_disk_keeps_its_link():
    nodes = NodeInfo("host", "X", 2**30, 2**20), NodeInfo("disk", "", 0)
    known = Calibration((LinkInfo(0, 1, 0, 7),), durations=(Duration("cpu X", "m", "f", 8, 0.5),))
    alone = wb.Machine(nodes, (WorkerInfo("cpu:0", 0),), known)
    made = alone.edited(cpus=4, devices={"remote": 2})
    assert list(made.memory) == ["host", "remote:0", "remote:1"] and len(made._workers) == 12
    assert made.bandwidth["host", "disk"] == 7 and ("remote:1", "remote:0") in made.bandwidth
    assert Duration("remote X", "m", "f", 8, 0.5) in made._calibration.durations
