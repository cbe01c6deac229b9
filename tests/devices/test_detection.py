import json
import os
from types import SimpleNamespace

import pytest

from workbench.devices import detection
from workbench.devices.cpu import available_bytes, usable_cores
from workbench.devices.opencl import pocl
from workbench.errors import NoWorkerError
from workbench.ui.cli import main

DEVICES = "from workbench.ui.cli import main; main(['devices', '--json'])"


def write_control_groups(root, files):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**contents, "proc/self/cgroup": "0::/jobs/mine"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "5000 100000"}, 1),
        ({"jobs/cpu.max": "200000 100000", "jobs/mine/cpu.max": "max 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cores_respect_affinity_and_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    write_control_groups(tmp_path, files)
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": "900", "memory.current": "700", "memory.stat": "inactive_file 100"},
        {
            "memory.max": "max",
            "memory.current": "9",
            "jobs/memory.max": "400",
            "jobs/memory.current": "100",
        },
        {
            "memory/memory.limit_in_bytes": "900",
            "memory/memory.usage_in_bytes": "700",
            "memory/memory.stat": "active_file 1\ntotal_active_file 100",
        },
    ],
)
def test_available_memory_respects_the_container(tmp_path, files):
    write_control_groups(tmp_path, files)
    assert available_bytes(tmp_path) == 300


@pytest.fixture
def platforms(monkeypatch):
    """A machine with a GPU, an accelerator and a CPU that two platforms list."""
    import pyopencl as cl

    def platform(name, vendor, hardware, kind):
        made = SimpleNamespace(name=name, get_devices=lambda: [device])
        sizes = (
            "global_mem_size",
            "max_mem_alloc_size",
            "max_work_group_size",
            "max_compute_units",
        )
        device = SimpleNamespace(name=hardware, vendor=vendor, platform=made, type=kind, version="")
        vars(device).update(dict.fromkeys(sizes, 8), extensions="", host_unified_memory=False)
        return made

    listed = [
        platform("Intel(R) OpenCL", "Intel", "Xeon", cl.device_type.CPU),
        platform("Portable Computing Language", "GenuineIntel", "cpu-Xeon", cl.device_type.CPU),
        platform("NVIDIA CUDA", "NVIDIA Corporation", "GeForce RTX 4090", cl.device_type.GPU),
        platform("Xilinx", "Xilinx", "Alveo", cl.device_type.ACCELERATOR),
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: listed)
    monkeypatch.setattr(pocl, "provide_linker", lambda: None)
    monkeypatch.setattr(detection, "problem_of", lambda device: None)
    monkeypatch.setattr(detection, "_found", {})


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [
        ("opencl", ["0 GeForce RTX 4090", "1 Alveo"]),
        ("opencl:gpu", ["0 GeForce RTX 4090"]),
        ("opencl:nVidia", ["0 GeForce RTX 4090"]),
        ("opencl:4090", ["0 GeForce RTX 4090"]),
        ("opencl:accelerator", ["1 Alveo"]),
        ("opencl:2", ["2 Xeon"]),
        ("opencl:pocl", ["2 cpu-Xeon"]),
        ("opencl:gpu opencl:CPU opencl:pocl", ["0 GeForce RTX 4090", "2 Xeon"]),
    ],
)
def test_opencl_devices_are_chosen_by_type_platform_or_name(platforms, wanted, chosen):
    devices = detection.choose(wanted.split())
    assert [f"{d.name.removeprefix('opencl:')} {d.hardware}" for d in devices] == chosen


@pytest.mark.parametrize("wanted", ["opencl:radeon", "opencl:4", "opencl:"])
def test_a_choice_that_nothing_matches_lists_what_there_is(platforms, wanted):
    with pytest.raises(NoWorkerError, match=r"opencl:0 \(gpu, GeForce.*opencl:2 \(cpu, Xeon"):
        detection.choose([wanted])


@pytest.mark.filterwarnings("ignore:The runtime leaves a device out")
@pytest.mark.parametrize(
    ("cuda", "broken", "wanted", "chosen"),
    [
        (True, [], None, ["cuda:0"]),
        (True, [], ["opencl"], ["opencl:0"]),
        (True, [], ["opencl", "cuda"], ["opencl:0"]),
        (True, [], ["cuda", "opencl"], ["cuda:0"]),
        (True, [], ["cuda", "opencl:1"], ["cuda:0", "opencl:1"]),
        (True, [], [], []),
        (False, [], None, ["opencl:0"]),
        (True, ["cuda:0"], None, ["opencl:0"]),
        (True, ["cuda:0", "opencl:0"], None, ["opencl:1"]),
    ],
)
def test_each_piece_of_hardware_is_used_once(monkeypatch, cuda, broken, wanted, chosen):
    def device(name, identity, cores=0):
        return SimpleNamespace(name=name, identity=identity, cores=cores)

    found = {
        "cuda": ([device("cuda:0", "pci:1")] * cuda, []),
        "opencl": ([device("opencl:0", "pci:1"), device("opencl:1", "cpu", 2)], []),
    }
    monkeypatch.setattr(detection, "_found", found)
    monkeypatch.setattr(detection, "problem_of", lambda device: device.name in broken)
    assert [device.name for device in detection.choose(wanted)] == chosen


@pytest.mark.gpu
def test_a_gpu_that_both_drivers_list_is_used_through_cuda():
    assert {device.kind for device in detection.choose(None)} == {"cuda"}
    by_cuda, by_opencl = (detection.detect(kind)[0][0] for kind in ("cuda", "opencl"))
    assert len(by_cuda.uuid) == 32 and by_opencl.uuid == by_cuda.uuid


def test_a_broken_driver_removes_its_device_and_says_what_to_install(script, tmp_path):
    (tmp_path / "pyopencl.py").write_text("raise OSError('libOpenCL.so.1: cannot open')")
    result = script(f"print(list(wb.runtime().statistics().nodes))\n{DEVICES}")
    nodes, report = result.stdout.splitlines()
    assert "opencl" not in nodes
    problems = {problem["kind"]: problem for problem in json.loads(report)["problems"]}
    assert "libOpenCL.so.1" in problems["opencl"]["cause"]
    assert "pip install" in problems["opencl"]["remedy"]


def test_devices_lists_the_cpu_and_opencl(capsys):
    main(["devices", "--json"])
    devices = json.loads(capsys.readouterr().out)["devices"]
    assert {"cpu", "opencl:0"} <= {device["name"] for device in devices}
    assert devices[0]["cores"] == usable_cores()
