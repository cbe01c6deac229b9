import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.formats import recfiles
from tests.machines.folders import PLATFORM, files, history, model, write
from tests.runs.mutations import mutated_bytes

CPU, CUDA = [(0, 0, 1)], [(1, 0, 1)]


def load(folder, contents):
    return wb.Machine.load(write(folder, contents))


def microseconds(machine):
    """Return the durations by node, model and footprint."""
    nodes = {node.make: node.name for node in machine._nodes}
    return {
        (nodes[d.make], d.model, d.footprint): pytest.approx(d.seconds * 1e6)
        for d in machine._calibration.durations
    }


def starpu(command, folder, host):
    if not shutil.which(command[0]):
        pytest.skip("needs StarPU's tools")
    places = {"STARPU_HOME": folder, "STARPU_PERF_MODEL_DIR": folder, "STARPU_HOSTNAME": host}
    return subprocess.run(
        command, env=os.environ | places, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize(
    ("name", "cores", "cards", "memory"),
    [("attila", 12, 3, 3_220_897_792), ("sirocco", 24, 4, 12_079_136_768)],
)
def test_a_real_machine_has_each_card_once_and_its_measured_links(
    starpu_data, name, cores, cards, memory
):
    folder = starpu_data / "machines" / name
    machine, devices = wb.Machine.load(folder), tuple(f"cuda:{i}" for i in range(cards))
    assert (machine.cpus, machine.devices) == (cores - cards, devices)
    assert machine.memory == dict.fromkeys(devices, memory)
    by_number = [worker.name for worker in sorted(machine._workers, key=lambda w: w.number)]
    assert by_number == [*devices, *(f"cpu:{i}" for i in range(cores - cards))]
    for figure, unit in (("bandwidth", 1e6), ("latency", 1e-6)):
        table, nodes = (
            np.loadtxt(folder / f"bus/{name}.{figure}"),
            list(enumerate(["host", *devices])),
        )
        expected = {(a, b): table[i, j] * unit for i, a in nodes for j, b in nodes if i != j}
        assert getattr(machine, figure) == expected
    buses = machine._calibration.buses
    for link in machine._calibration.links:
        assert all(buses[index].bandwidth >= link.bandwidth for index in link.buses)
        # On attila the first two cards hang on one bridge, and reach each other through it.
        is_bridged = name == "attila" and {link.source, link.target} == {1, 2}
        assert ("Host" in [buses[index].name for index in link.buses]) != is_bridged


@pytest.mark.parametrize("name", ["attila", "sirocco"])
def test_the_durations_are_those_that_starpu_shows(starpu_data, name, tmp_path):
    folder, shown = starpu_data / "machines" / name, {}
    models = {
        f"codelets/45/{path.name}": path.read_bytes() for path in folder.glob("codelets/45/*")
    }
    write(tmp_path, models)
    for symbol in (path.stem for path in folder.glob("codelets/45/*")):
        for line in starpu(["starpu_perfmodel_display", "-s", symbol], tmp_path, name).splitlines():
            if found := re.match(r"# performance model for (cpu|cuda)(\d+)_impl0", line):
                node = "host" if found[1] == "cpu" else f"cuda:{found[2]}"
            elif not line.startswith("#"):
                shown[node, symbol, line.split()[0]] = float(line.split()[3])
    assert len(shown) > 90
    assert microseconds(wb.Machine.load(folder)) == shown


def test_a_folder_that_starpu_writes_here_loads(tmp_path):
    shown = starpu(["starpu_machine_display"], tmp_path, "here")
    assert wb.Machine.load(tmp_path).cpus == int(re.search(r"(\d+) STARPU_CPU_WORKER", shown)[1])


def test_numa_nodes_come_first_and_opencl_adds_only_the_cards_beyond_cudas(tmp_path):
    models = {"codelets/45/work.box": model(*(([(2, i, 1)], [("1", 5 + i, 9)]) for i in (0, 1)))}
    machine = load(tmp_path, files(numa=2, cuda=1, opencl=2) | models)
    assert (machine.cpus, machine.devices) == (2, ("cuda:0", "opencl:1"))
    assert machine.bandwidth == {
        ("host", "cuda:0"): 2e8,
        ("cuda:0", "host"): 20e8,
        ("host", "opencl:1"): 4e8,
        ("opencl:1", "host"): 40e8,
    }
    assert microseconds(machine) == {("opencl:1", "work", "00000001"): 6}


ON_HIP = {"codelets/45/work.box": model(*(([(7, i, 1)], [("a", 5 + i, 9)]) for i in (0, 1)))}


def replayed(folder, machine):
    """Return where two tasks that took a millisecond each on a CPU would run, and their µs."""
    run = recfiles.load(folder, *(recfiles.task(job, Footprint="a") for job in (1, 2)))
    tasks = run.simulate(machine=machine.edited(cpus=0)).tasks
    return {task["worker"]: round((task["end"] - task["start"]) * 1e6) for task in tasks}


def test_hip_cards_have_their_rows_after_kinds_that_are_left_out_aloud(tmp_path):
    contents = files(cuda=0, opencl=0, FPGA=0, Disk=0, MPI_SC=2, HIP=2, SYCL=0) | ON_HIP
    contents["bus/box.platform.v4.xml"] = PLATFORM.replace("CUDA0", "HIP1")
    with pytest.warns(RuntimeWarning, match="2 of the kind MPI_SC"):
        machine = load(tmp_path, contents)
    assert (machine.cpus, machine.devices) == (2, ("hip:0", "hip:1"))
    assert machine.memory == {"hip:1": 4096}
    assert (machine.bandwidth["host", "hip:0"], machine.bandwidth["hip:1", "host"]) == (3e8, 40e8)
    assert replayed(tmp_path, machine) == {"hip:0": 5, "hip:1": 6}


def test_hip_cards_that_only_the_models_know_of_are_there_too(tmp_path):
    with pytest.warns(RuntimeWarning, match="HIP cards .* assumed links"):
        machine = load(tmp_path, files(cuda=0, opencl=0, HIP=0) | ON_HIP)
    assert replayed(tmp_path, machine) == {"hip:0": 5, "hip:1": 6}
    assert machine.edited(bandwidth={"hip": "9GB/s"}).bandwidth["host", "hip:1"] == 9e9


def test_a_model_gives_the_fastest_measured_implementation_of_single_workers(tmp_path):
    text = model(
        ([(0, 0, 4)], [("a", 1, 10)]),
        (CUDA, [("A", 30, 10), ("b", 0, 0), ("c", "-nan", 3)], [], [("a", 20, 10), ("d", 7, 1)]),
        ([*CPU, *CUDA], [("a", 2, 10)]),
        ([(1, 5, 1)], [("a", 3, 10)]),
        ([(3, 0, 1)], [("a", 4, 10)]),
        (CPU, [("a", 50, 10)], [("a", 60, 10)]),
    )
    assert microseconds(load(tmp_path, files() | {"codelets/45/work.box": text})) == {
        ("host", "work", "0000000a"): 50,
        ("cuda:0", "work", "0000000a"): 20,
        ("cuda:0", "work", "0000000d"): 7,
    }


def test_older_models_count_where_there_is_no_newer_one(tmp_path):
    rows = [[1, *history([("a", mean, 10)], 42)] for mean in (1, 2, 3)]
    by_kind = [42, 1, 2, *rows[0], *rows[1], 1, 1, *rows[2], 0, 0, 0]
    others = {
        "codelets/42/oldest.box": "\n".join(map(str, by_kind)),
        "codelets/44/older.box": model((CPU, [("a", 4, 10)]), version=44),
        "codelets/44/work.box": model((CPU, [("a", 5, 10)]), version=44),
        "codelets/46/work.box": "46",
        "codelets/45/empty.box": "",
    }
    assert microseconds(load(tmp_path, files() | others)) == {
        ("host", "oldest", "0000000a"): 1,
        ("cuda:0", "oldest", "0000000a"): 3,
        ("host", "older", "0000000a"): 4,
        ("host", "work", "0000abcd"): 100,
        ("cuda:0", "work", "0000abcd"): 10,
    }


def test_windows_line_ends_and_byte_order_marks_change_nothing(tmp_path):
    changed = {
        name: "\ufeff" + text.replace("\n", "\r\n\r\n").rstrip() for name, text in files().items()
    }
    assert load(tmp_path / "changed", changed) == load(tmp_path / "clean", files())


def test_the_platform_and_the_models_may_be_missing(tmp_path):
    contents = {name: text for name, text in files(cuda=2).items() if "platform" not in name}
    machine = load(tmp_path, contents | {"codelets/45/work.box": None})
    assert (machine.memory, machine._calibration.buses, microseconds(machine)) == ({}, (), {})
    assert machine.bandwidth["cuda:0", "cuda:1"] == 12e8


def test_one_of_several_machines_is_chosen_by_its_config(tmp_path):
    other = files("big-box", cpus=9) | {"codelets/45/work.big-box": model((CPU, [("f", 1, 9)]))}
    folder = write(tmp_path / ".starpu/sampling", files() | other)
    with pytest.raises(wb.RunFileError, match=r"big-box, box\. Give .*big-box\.config"):
        wb.Machine.load(tmp_path)
    assert wb.Machine.load(folder / "bus/box.config") == load(tmp_path / "alone", files())
    assert wb.Machine.load(folder / "bus/big-box.config").cpus == 8


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("config", "4 #", "four #", r"box\.config, line 1: 'four' is not a count"),
        ("config", "4 #", "99999999 #", "line 1: 99,999,999 is more than"),
        ("config", "4 #", "0 #", "counts no CPUs"),
        ("config", "1 # Number of CUDA", "9 # Number of CUDA", r"bandwidth, line 2: .* row of 10"),
        ("bandwidth", "0\t100\t", "0\tnan\t", r"line 2: 'nan', in column 2, is not a bandwidth"),
        ("latency", "10\t0", "-10\t0", r"box\.latency, line 3: '-10'"),
        ("latency", "", None, r"no file .*box\.latency"),
        ("xml", "</AS>", "", r"xml, line 12: its XML is malformed"),
        ("xml", '"4096"', '"4k"', "line 5: '4k' is not a number of bytes"),
        ("xml", "1GBps", "fast", "line 7: 'fast' is not a bandwidth"),
        ("xml", '<link id="Host"', '<link id="Guest"', "line 9: a route uses the link 'Host'"),
        ("xml", '"simgrid.dtd"', '"x" [<!ENTITY a "aaaa">]', "line 2: it declares an entity"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, name, old, new, words):
    contents = files()
    (key,) = [key for key in contents if key.endswith(name)]
    contents[key] = None if new is None else contents[key].replace(old, new, 1)
    with pytest.raises(wb.RunFileError, match=words):
        load(tmp_path, contents)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("45\n", "46\n", r"work\.box, line 1: its version is 46"),
        ("45\n2", "45\n3", "the file ends before the number of devices"),
        ("45\n2", "45\n1", "line 15: there is more than"),
        ("0000abcd\t64\t0.0\t10\t", "abcx\t64\t0.0\t10\t", "line 14: 'abcx' is not"),
        ("\t100\t", "\t-100\t", "line 26: '-100' is not a mean time"),
        ("nan\tnan\tnan\n0", "0\nnan\tnan\tnan", "line 12: '0' is not a non-linear regression"),
    ],
)
def test_a_bad_model_is_named_with_its_line_and_spoils_no_other(tmp_path, old, new, words):
    contents = files() | {"codelets/45/sound.box": model((CPU, [("a", 4, 10)]))}
    contents["codelets/45/work.box"] = contents["codelets/45/work.box"].replace(old, new, 1)
    with pytest.warns(RuntimeWarning, match=f"'work' is left out.*{words}"):
        machine = load(tmp_path, contents)
    assert microseconds(machine) == {("host", "sound", "0000000a"): 4}


def test_a_platforms_dtd_is_not_read(tmp_path):
    dtd = tmp_path / "simgrid.dtd"
    dtd.write_text("This would be an error.")
    platform = {"bus/box.platform.v4.xml": PLATFORM.replace("simgrid.dtd", dtd.as_uri())}
    assert load(tmp_path, files() | platform).memory == {"cuda:0": 4096}


def test_another_folder_is_refused(tmp_path):
    with pytest.raises(wb.RunFileError, match=r"no bus/NAME\.config"):
        wb.Machine.load(tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.data())
def test_a_damaged_folder_is_refused_or_gives_a_sound_machine(tmp_path_factory, data):
    folder, contents = tmp_path_factory.getbasetemp() / "damaged", files(cuda=2)
    name = data.draw(st.sampled_from(sorted(contents)))
    contents[name] = data.draw(mutated_bytes(contents[name].encode()))
    try:
        machine = load(folder, contents)
    except wb.RunFileError:
        return
    machine.save(folder / "machine.json")
    assert wb.Machine.load(folder / "machine.json") == machine
