import contextlib
import random
import time
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from tests.devices.stand_ins.gpus import stand_in_gpus
from tests.runs.archives import members_of, write_members
from workbench.basics.boxes import slices
from workbench.basics.clock import now
from workbench.errors import NodeLostError
from workbench.execution.arrays.tiles import copies_of
from workbench.models.descriptions import NodeInfo, WorkerInfo

SHAPE = (8, 8)


@pytest.fixture
def codelets(c_codelet):
    @wb.codelet(target="python")
    def fill(y: wb.W):
        y[:] = 1

    @wb.codelet(target="python")
    def mix(x: wb.R, y: wb.RW):
        y += x.flat[0]

    c_codelet("opencl", "fill(double* y)", "y[i] = 1;", into=fill)
    c_codelet("opencl", "mix(const double* x, double* y)", "y[0] += x[0];", into=mix, threads="1")
    return fill, mix


def story(run, name):
    rows = run.copy_states
    return [(row["node"], row["state"]) for row in rows[rows["data"] == name]]


def valid_by_node(memories, name, shape):
    masks = {node: np.zeros(shape, bool) for node in memories}
    for node, memory in memories.items():
        for copy in memory.copies:
            if copy.data == name and copy.state != "arriving":
                masks[node][slices(copy.box)] = True
    return masks


def held_by_the_engine(runtime, tasks=()):
    """Return the time, each node's bytes, and where each array is valid, once all is still."""
    executor = runtime._executor
    for awaited in tasks or [wb]:
        awaited.wait()
    executor.registry.release_dropped()
    while executor.engine.state.operations.first or executor.engine.state.pending:
        executor.advance() if executor.stepper else time.sleep(1e-4)
    names, found = list(runtime.statistics().nodes), {}
    for store in executor.registry.stores.values():
        found[store.name] = masks = {node: np.zeros(store.shape, bool) for node in names}
        away = copies_of(executor.engine, store)
        for box, first_writer in store.pieces():
            for node, *_ in away.get(box, [(store.home_node,)]):
                masks[names[node]][slices(box)] = first_writer != 0
    used = {name: node.bytes_used for name, node in runtime.statistics().nodes.items()}
    return (now() - executor.log.recordings[0].began) * 1e-9, used, found


def play(chance, handles, codelets, steps, device="opencl:0"):
    def region(handle):
        spans = (chance.choice([(0, 4), (4, 8), (3, 5), (0, 8)][: 4 - axis]) for axis in (0, 1))
        return handle[tuple(slice(*span) for span in spans)]

    for _ in range(steps):
        x, y = (region(handle) for handle in chance.sample(handles, 2))
        fill, mix = (codelet.options(on=chance.choice(["cpu", device])) for codelet in codelets)
        step = chance.choice(["mix"] * 6 + ["fill", "read", "acquire", "prefetch", "wont_use"])
        if step == "mix":
            mix(x, y)
        elif step == "fill":
            fill(y)
        elif step == "acquire":
            with y.acquire(wb.RW):
                pass
        elif step == "prefetch":
            y.prefetch(device)
        else:
            getattr(y, step)()


LIMITS = [None, 700, {"opencl": 700, "host": 900}]


@pytest.mark.parametrize("limit", LIMITS, ids=["roomy", "evicting", "spilling"])
@pytest.mark.parametrize("seed", range(2))
def test_random_programs_have_the_copies_that_the_runtime_has(opencl, codelets, limit, seed):
    chance = random.Random(seed)
    with wb.Runtime(cpus=2, devices=["opencl"], memory_limit=limit, mode="step") as runtime:
        handles = [wb.register(np.zeros(SHAPE), name="a"), wb.empty(SHAPE, name="b")]
        codelets[0].options(on="cpu")(handles[1])
        play(chance, handles, codelets, 10 * seed)
        wb.wait()
        with wb.record() as run:
            truths = []
            for _ in range(25):
                play(chance, handles, codelets, chance.randint(1, 6))
                truths.append(held_by_the_engine(runtime))
    assert_same_copies(run, truths)


@pytest.mark.parametrize("kind", ["opencl", "cuda"])
def test_so_do_those_whose_tiles_are_used_in_place(request, c_codelet, kind):
    if kind == "opencl":
        request.getfixturevalue("opencl")

    @wb.codelet
    def peek(x: wb.R, y: wb.RW):
        y[0, 0] += x[0, 0]

    @wb.codelet(target="python")
    def nudge(x: wb.R, y: wb.RW):
        y[0, 0] += x[0, 0]

    @wb.codelet(target="python")
    def trial(y: wb.RW):
        y[0, 0] = 42

    device = f"{kind}:0"
    with stand_in_gpus(1) if kind == "cuda" else contextlib.nullcontext():
        c_codelet(kind, "trial(double* y)", "y[0] = 42;", into=trial, threads="1")
        for codelet, more in [(peek, ", long x_stride0, long y_stride0"), (nudge, "")]:
            header = f"peek(const double* x, double* y{more})"
            c_codelet(kind, header, "y[0] += x[0];", into=codelet, threads="1")
        for seed in range(4):
            chance = random.Random(seed)
            with wb.Runtime(cpus=1, devices=[kind], mode=[None, "step"][seed % 2]) as runtime:
                handles = [wb.register(np.zeros(SHAPE), name=name) for name in "ab"]
                play(chance, handles, [trial, peek], 5 * seed, device)
                wb.wait()
                with wb.record() as run:
                    truths = []
                    for _ in range(40):
                        play(chance, handles, [trial, chance.choice([peek, nudge])], 1, device)
                        truths.append(held_by_the_engine(runtime))
            assert_same_copies(run, truths)


@pytest.mark.parametrize(
    ("settings", "loses"),
    [
        ({}, True),
        ({"memory_limit": {"cuda": 1100}}, False),
        ({"memory_limit": {"cuda": 1100, "host": 1100}}, False),
    ],
    ids=["losing", "evicting", "spilling"],
)
def test_and_those_that_reduce_on_three_gpus(c_codelet, settings, loses):
    @wb.codelet(target="python")
    def fill(y: wb.W):
        y[:] = 1

    @wb.codelet(target="python")
    def peek(x: wb.R, y: wb.RW):
        y[0, 0] += x[0, 0]

    with stand_in_gpus(3) as cuda:
        c_codelet("cuda", "trial(double* y)", "y[0] = 42;", into=fill, threads="1")
        header = "peek(const double* x, double* y, long x_stride0)"
        c_codelet("cuda", header, "y[0] += x[0];", into=peek, threads="1")

        @wb.codelet(target="python")
        def count(at: int, y: wb.Reduce):
            y[at] += 1

        c_codelet("cuda", "poke(long at, double* y)", "y[at] += 1;", into=count, threads="1")
        chance, places = random.Random(0), ["cpu", "cuda:0", "cuda:1", "cuda:2"]
        with wb.Runtime(cpus=1, devices=["cuda"], **settings) as runtime:
            handles = [wb.register(np.zeros(SHAPE), name="a"), wb.empty(SHAPE, name="b")]
            totals, truths = [wb.register(np.zeros(1)) for _ in range(12)], []
            # Its first task is checked for writing all of its argument.
            fill.options(on="cuda")(totals[0]).wait()
            with wb.record() as run:
                fill.options(on="cpu")(handles[1])
                for turn, total in enumerate(totals):
                    for place in chance.choices(places[1:], k=2):
                        play(chance, handles, [fill, peek], 2, place)
                    reduce = count.options(on=chance.choice([None, *places]))
                    truths.append(held_by_the_engine(runtime, [reduce(0, total) for _ in "abc"]))
                    total.read()
                    if turn == 8 and loses:
                        fill.options(on=places[-1])(handles[1][:4]).wait()
                        runtime._executor.lose_device(NodeLostError("It is lost.", places[-1:]))
                        assert runtime._executor.retire_device(places.pop()).wait(60)
                        for handle in handles:
                            fill.options(on="cpu")(handle)
        if loses:  # Nothing can be freed on a GPU that is lost.
            cuda.blocks.clear()
    assert any(name.startswith("private copies") for *_, arrays in truths for name in arrays)
    assert_same_copies(run, truths)


def test_a_plain_array_that_is_copied_under_a_limit_is_on_the_host_and_not_the_disk(codelets):
    with wb.Runtime(cpus=1, devices=[], memory_limit={"host": 2**20}), wb.record() as run:
        codelets[1](np.ones(1024), wb.register(np.zeros(1), name="y")).wait()
    memories = run.memory_at(run.tasks["start"][0])
    assert (len(memories["host"].copies), memories["disk"].copies) == (2, ())


def test_data_that_stays_at_home_has_no_notes_of_its_states(cpu, add):
    y = wb.register(np.zeros(8))
    with wb.record() as run:
        for _ in range(10):
            add(1, y[:4])
    assert not len(run._trace.states) and len(run.copy_states) == 1


@pytest.mark.parametrize("limit", [None, 700])
def test_a_file_of_version_3_gets_its_states_from_its_other_tables(
    opencl, codelets, limit, tmp_path
):
    chance, truths = random.Random(0), []
    with wb.Runtime(cpus=1, devices=["opencl"], memory_limit=limit, mode="step") as runtime:
        tiles = [list(wb.register(np.zeros(SHAPE), name=name).tiles(4)) for name in "ab"]
        with wb.record() as run:
            for _ in range(30):
                x, y = map(chance.choice, chance.sample(tiles, 2))
                codelets[1].options(on=chance.choice(["cpu", "opencl"]))(x, y)
                truths.append(held_by_the_engine(runtime))
    run.save(path := tmp_path / "old.wbrun")
    members = {k: v for k, v in members_of(path).items() if not k.startswith("states/")}
    members["run.json"]["version"] = 3
    del members["run.json"]["rows"]["states"], members["run.json"]["has_states"]
    assert_same_copies(wb.load(write_members(path, members)), truths)


def assert_same_copies(run, truths):
    for instant, used, arrays in truths:
        memories = run.memory_at(instant)
        assert {node: memory.bytes_used for node, memory in memories.items()} == used
        for name, masks in arrays.items():
            np.testing.assert_equal(valid_by_node(memories, name, masks["host"].shape), masks)
            holders = sum(masks.values())
            for copy in (c for memory in memories.values() for c in memory.copies):
                if copy.data == name:
                    assert ((holders[slices(copy.box)] == 1) == (copy.state == "modified")).all()


def test_a_tile_arrives_is_shared_and_then_modified(opencl, codelets):
    _, mix = codelets
    with wb.record() as run:
        x, y = wb.register(np.ones(SHAPE), name="x"), wb.empty(SHAPE, name="y")
        codelets[0].options(on="opencl")(y)
        mix.options(on="opencl")(x, y)
        mix.options(on="opencl")(y, x)
        x.unregister()
    there = [("opencl:0", "arriving"), ("host", "shared"), ("opencl:0", "shared")]
    written = [("host", "absent"), ("opencl:0", "modified")]
    back = [("host", "arriving"), ("host", "shared"), ("opencl:0", "shared")]
    freed = [("host", "modified"), ("opencl:0", "absent"), ("host", "absent")]
    assert story(run, "x") == [("host", "modified"), *there, *written, *back, *freed]
    assert story(run, "y") == [("opencl:0", "modified")]
    [fetch] = run.transfers[run.transfers["target"] == "opencl:0"]
    memory = run.memory_at((fetch["start"] + fetch["end"]) / 2)["opencl:0"]
    assert ("x", ((0, 8), (0, 8)), "arriving") in memory.copies
    assert run.memory_at(-1)["host"].bytes_used == 0


def test_tiles_of_an_empty_array_appear_as_they_are_written(cpu, codelets):
    y = wb.empty(SHAPE, name="y")
    with wb.record() as run:
        for tile in [y[:4, :4], y[4:, 4:], y[:4, :4]]:
            codelets[0](tile).wait()
    boxes = [[c.box for c in run.memory_at(end)["host"].copies] for end in run.tasks["end"]]
    first, second = ((0, 4), (0, 4)), ((4, 8), (4, 8))
    assert boxes == [[first], [first, second], [first, second]]
    assert len(run.copy_states) == 2


@pytest.mark.parametrize("limit", [None, 700])
def test_a_predicted_task_finds_its_data_on_its_node(opencl, codelets, limit):
    chance, calls = random.Random(0), []
    handles = [wb.register(np.zeros(SHAPE), name=name) for name in "abc"]
    with wb.record() as run:
        for _ in range(40):
            x, y = chance.sample(handles, 2)
            index = np.s_[chance.randint(0, 3) : chance.randint(4, 8), 2:6]
            codelets[1].options(on=chance.choice(["cpu", "opencl"]))(x[index], y[index])
            calls.append((x.name, y.name, index))
    predicted = run.simulate(memory_limit=limit)
    for row, (x, y, index) in zip(predicted.tasks, calls, strict=True):
        # Just before its start, so that the task's own use is no evidence.
        memory = predicted.memory_at(np.nextafter(row["start"], 0))[row["node"]]
        for name in (x, y):
            mask = np.zeros(SHAPE, bool)
            for copy in memory.copies:
                mask[slices(copy.box)] |= copy.data == name
            assert mask[index].all()


def test_starpus_reads_make_copies_though_it_lists_no_transfers(starpu_data):
    run = wb.load(starpu_data / "cases" / "dot-product-opencl" / "tasks.rec")
    first = run.tasks[run.tasks["node"] != "host"][0]
    before, after = (run.memory_at(time)[first["node"]] for time in (0, first["start"]))
    assert (before.bytes_used, after.bytes_used) == (0, 2 * 4096)
    assert [copy.state for copy in after.copies] == ["shared", "shared"]


@pytest.mark.parametrize(("time", "error"), [("1", TypeError), (float("nan"), ValueError)])
def test_an_instant_must_be_a_number(cpu, time, error):
    with wb.record() as run:
        pass
    with pytest.raises(error, match="number of seconds"):
        run.memory_at(time)


def test_tiles_that_were_views_of_a_whole_copy_go_with_it(cpu):
    @wb.codelet(target="python")
    def touch(y: wb.RW):
        y += 1

    small, large = wb.register(np.zeros(SHAPE), name="a"), wb.register(np.zeros(128), name="b")
    with wb.record() as run:
        for handle in (small[:4], small[4:], small[:4], large):
            touch(handle).wait()
    # The same run, as if its only worker had been a GPU's.
    trace = run._trace
    recipes = tuple(replace(r, works=(replace(r.works[0], kind=""),)) for r in trace.recipes)
    on_gpu = replace(
        trace,
        nodes=(trace.nodes[0], NodeInfo("cuda:0", "X", 1024, 1024)),
        workers=tuple(WorkerInfo(f"cuda:0.{i}", 1) for i in range(len(trace.workers))),
        recipes=recipes,
    )
    predicted = wb.Run(on_gpu).simulate()
    assert ("cuda:0", "a", 512) in predicted.allocations[["node", "data", "bytes"]].tolist()
    last = predicted.memory_at(predicted.tasks["end"][-1])
    assert [copy.data for copy in last["cuda:0"].copies] == ["b"]
    assert {(copy.data, copy.state) for copy in last["host"].copies} == {("a", "modified")}


def test_a_tile_is_prefetched_into_the_whole_copy_if_there_is_one(opencl, codelets):
    a = wb.register(np.zeros(SHAPE), name="a")
    codelets[0].options(on="opencl")(a)
    codelets[0].options(on="cpu")(a[:4, :4]).wait()
    with wb.record() as run:
        for tile in a.tiles(4):
            tile.prefetch("opencl:0")
        _, used, arrays = truth = held_by_the_engine(opencl)
    assert used["opencl:0"] == a.nbytes and arrays["a"]["opencl:0"].all()
    assert run.transfers[run.transfers["target"] == "opencl:0"]["bytes"].sum() == a.nbytes / 4
    assert_same_copies(run, [truth])
