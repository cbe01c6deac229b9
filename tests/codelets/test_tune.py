"""`Codelet.tune`. A macro here makes a kernel slow by far, or leaves a mark of 1e-12 to be seen."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import workbench as wb
from workbench.basics import meters
from workbench.codelets.c.variant import CVariant
from workbench.codelets.tools import trials, tuning
from workbench.execution.model_store import TuningStore
from workbench.models.tunings import Setting, Tuned

N = 512
HEADS = {
    "cuda": "#define G\n#define K __global__\n#define ID (blockIdx.x * blockDim.x + threadIdx.x)\n"
    "#define MEMBERS blockDim.x\n",
    "opencl": "#define G __global\n#define K __kernel\n#define ID get_global_id(0)\n"
    "#define MEMBERS get_local_size(0)\n",
}
# It adds x to y. Only `WAY` 0 is slow, and the others from 2 on each have a mistake.
ADD = """
#ifndef WAY
#define WAY 0 /* The comment
                 goes on. */
#endif
#if WAY == 2
#error not this way
#endif
K void add(G const double* x, G double* y, long n) {
    long i = ID;
    if (WAY == 3) wb_fail("it gave up");
    if (WAY == 4 && i == 0) y[n + 3] = 1;
    if (i >= n) return;
    double waste = x[i];
    for (int turn = 0; turn < (WAY ? 0 : 20000); turn++) waste = waste * 0.5 + x[i];
    y[i] += (WAY == 5 ? -x[i] : x[i]) + (waste < 0) + WAY * 1e-12;
}
"""
# Each thread takes `EACH` elements, and a remainder is left out.
CHUNKS = """
#define EACH 1
K void chunks(G const double* x, G double* y, long n) {
    if (ID >= n / EACH) return;
    double waste = 1;
    for (int turn = 0; turn < (EACH > 1 ? 0 : 20000); turn++) waste = waste * 0.5 + x[ID];
    for (long i = ID * EACH; i < (ID + 1) * EACH; i++)
        y[i] += x[i] + (waste < 0) + (EACH > 1) * 1e-12;
}
"""


def make(target, source=ADD, **settings):
    settings = {"threads": "n", "block": 32, **settings}
    return wb.codelet(HEADS[target] + source, target=target, **settings)


def mark(call, size=N, n=None):
    """Check that a call adds x to y, and return its mark."""
    x, y, n = wb.register(np.ones(size)), wb.register(np.zeros(size)), size if n is None else n
    call(x, y, n)
    result = y.read()
    np.testing.assert_allclose(result, np.arange(size) < n)
    return round((result[0] - 1) * 1e12)


def tune(codelet, size=N, **settings):
    return codelet.tune(np.ones(size), np.zeros(size), size, **settings)


@pytest.fixture
def tuned(accelerator):
    add = make(accelerator)
    assert [mark(add) for _ in range(4)] == [0] * 4
    assert tune(add, defines={"WAY": [0, 1]}).best == {"WAY": 1}
    return add


def test_wrong_settings_are_rejected_with_their_reasons(accelerator):
    add = make(accelerator)
    report = tune(add, block=[32, 2**20], defines={"WAY": range(1, 6)})
    assert report.best == {"block": 32, "WAY": 1}
    (search,) = report.searches
    reasons = {tuple(each.setting.values()): each.reason for each in search.attempts}
    assert search.speedup > 1
    assert "cannot be launched: block=(1048576,) is too large" in reasons[2**20, 1]
    assert "does not compile" in reasons[32, 2] and "#error not this way" in reasons[32, 2]
    assert "it gave up" in reasons[32, 3]
    assert "writes past the end of 'y'" in reasons[32, 4]
    assert "results differ" in reasons[32, 5] and "y[0] is -0.99" in reasons[32, 5]
    wb.wait()
    assert mark(add) == 1
    picture = " ".join(ElementTree.fromstring(report._repr_svg_()).itertext())
    for shown in (repr(report), picture):
        assert "Later calls use block=32 WAY=1" in shown and "it gave up" in shown


def test_it_stays_untuned_if_nothing_is_both_right_and_faster(accelerator, tuned):
    assert tune(add := make(accelerator, block=64), defines={"WAY": [5]}).best is None
    assert mark(add) == 0
    fast = make(accelerator, build_options="-DWAY=1")
    assert "stays untuned" in repr(tune(fast, defines={"WAY": [0]}))
    assert mark(fast) == 1


def test_the_arguments_stay_as_they_are(accelerator):
    x, y = np.arange(1.0, N + 1), wb.register(np.full(2 * N, 7.0))
    assert make(accelerator).tune(x, n=N, y=y[N:], defines={"WAY": [1]}).best
    assert (x == np.arange(1.0, N + 1)).all() and x.flags.writeable
    assert (y.read() == 7).all()


def test_every_way_of_calling_uses_the_best(accelerator, tuned):
    assert [mark(tuned) for _ in range(4)] == [1] * 4
    x, y = wb.register(np.ones(N)), wb.register(np.zeros(N))
    with wb.capture() as graph:
        tuned(x, y, N)
    graph.launch()
    with wb.record(data=True) as run:
        tuned(x, y, N)
    np.testing.assert_allclose(y.read() - 2, 2e-12, rtol=1e-2)
    again = run.rerun()._trace
    assert all(work.model.endswith("+WAY=1") for each in again.recipes for work in each.works)
    plain = np.zeros(N)
    tuned(np.ones(N), plain, n=N)
    assert plain[0] > 1
    assert mark(tuned.options(block=16)) == 0


def test_a_later_process_uses_it_until_the_source_is_edited(accelerator, tuned, script):
    ended = script(f"""
        wb.Runtime(devices=[{accelerator!r}])
        for edit in ("", "// edited"):
            source = {HEADS[accelerator] + ADD!r} + edit
            y = np.zeros({N})
            wb.codelet(source, target={accelerator!r}, threads="n", block=32)(np.ones({N}), y, {N})
            print(y[0] > 1)
    """)
    assert ended.stdout.split() == ["True", "False"], ended.stderr


def test_each_labelled_variant_is_tuned_by_itself(accelerator):
    add = make(accelerator, label="one")
    add.add_variant(accelerator, HEADS[accelerator] + ADD, label="other", threads="n", block=16)
    assert len(tune(add, defines={"WAY": [1]}).searches) == 2
    assert {mark(add) for _ in range(12)} == {mark(add.options(label="one"))} == {1}


def test_tuned_durations_are_learned_apart(tuned):
    for _ in range(4):
        mark(tuned), mark(tuned, 100)
    executor = wb.runtime()._executor
    known = executor.consult(lambda models: models.known([executor.machine.nodes[1].make]))
    (own,) = [variant.key for variant in tuned._caller.variants]
    assert {own, f"{own}+WAY=1"} <= {work.variant for _, work in known}
    assert "Tuned for" in tuned._repr_html_() and "variant, WAY=1" in tuned._repr_html_()


def test_a_macro_goes_only_to_sizes_that_it_evidently_fits(accelerator):
    chunks = make(accelerator, CHUNKS, threads="n // EACH", block=2)
    assert tune(chunks, defines={"EACH": [3, 4]}).best == {"EACH": 4}
    sizes = {N: 1, 2 * N: 1, N + 256: 1, N + 2: 0, 6: 0, 16 * N: 0}
    assert {size: mark(chunks, size) for size in sizes} == sizes
    # A shortcut must notice a scalar that it does not divide.
    assert [mark(chunks, N, n) for n in (N, N, N, N, N - 1, N - 2)] == [1, 1, 1, 1, 0, 0]


def test_the_nearest_size_decides_and_one_that_cannot_run_is_passed_over(accelerator, tuned):
    (entry,) = (store := TuningStore()).load().entries
    for size, block, way in [(N, 1, "1"), (4 * N, 1, "8"), (2 * N, 2**20, "8"), (N // 2, 1, "2")]:
        store.save(entry._replace(lengths=(size,) * 3, setting=Setting((block,), (("WAY", way),))))
    add = make(accelerator)
    assert [mark(add, size) for size in (N // 2, N, N + 32, 4 * N, 6 * N)] == [1, 1, 1, 8, 8]
    assert mark(add, 2 * N) in (1, 8)
    assert "Passed over" not in add._repr_html_()


@pytest.mark.parametrize(
    ("macros", "options"),
    [
        ("#define B 16", ""),
        ("#ifndef B\n#define B 16\n#endif", ""),
        ("#ifndef B\n#define B 4\n#endif", "-DB=16"),
        ("#define HALF 8u\n#define B (2 * \\\n HALF) // Two", ""),
    ],
)
def test_a_launch_may_name_the_macros(accelerator, macros, options):
    source = macros + "\nK void members(G long* y) { y[ID] = MEMBERS; }"
    members = make(accelerator, source, threads="2 * B", block="B", build_options=options)
    members(y := np.zeros(32, np.int64))
    assert (y == 16).all()


@pytest.mark.parametrize(
    "macros", ["", "#define B float", "#if __CUDA_ARCH__\n#define B 1\n#endif"]
)
def test_a_launch_cannot_name_what_is_no_certain_number(macros):
    macros += "\n#ifndef B\n#define B 2\n#endif" * ("#if" in macros)
    with pytest.raises(wb.CompileError, match="nor a macro for a number"):
        make("cuda", macros + "\nK void f(long* y) {}", threads="B", check=False)


def test_a_macro_cannot_change_the_parameters(accelerator):
    source = "#define T long\nK void f(G const double* x, G double* y, T n) { y[ID] += x[ID]; }"
    (search,) = tune(make(accelerator, source), defines={"T": ["int"]}).searches
    assert "change its parameters" in search.attempts[0].reason


def test_the_blocks_of_a_translated_kernel(accelerator):
    @wb.codelet
    def smooth(u: wb.R, v: wb.W, total: wb.Reduce):
        for i, j in wb.parallel(v.shape):
            v[i, j] = u[i, j] + u[i + 1, j + 1]
            total[()] += v[i, j]

    u, total = np.random.default_rng(0).random((71, 101)), wb.zeros(())
    report = smooth.tune(u, wb.empty((70, 100)), total, block=[(32, 2), 64, 2**20])
    assert [bool(each.reason) for each in report.searches[0].attempts] == [False, False, True]
    (entry,) = TuningStore().load().entries
    TuningStore().save(entry._replace(setting=Setting((64, 3))))
    wb.runtime()._executor.forget_plans()
    smooth.options(on=accelerator)(u[:50], v := wb.empty((49, 100)), total)
    np.testing.assert_allclose(v.read(), u[:49, :-1] + u[1:50, 1:])
    np.testing.assert_allclose(total.read(), v.read().sum())
    with pytest.raises(wb.NoWorkerError, match="too large"):
        smooth.options(on=accelerator, block=2**20)(u[:50], v, total)


def test_a_translations_block_outlasts_a_change_of_a_global(accelerator):
    names = {"wb": wb, "STEP": 1.0}
    exec("make = lambda source: wb.codelet(source)", names)
    shift = names["make"]("def shift(y: wb.RW):\n for i in wb.parallel(len(y)): y[i] += STEP")
    shift.tune(np.ones(N), block=[64])
    (entry,) = TuningStore().load().entries
    TuningStore().save(entry._replace(setting=Setting((96,))))
    names["STEP"], y = 2.0, wb.register(np.ones(N))
    shift.options(on=accelerator)(y)
    names["STEP"] = 3.0
    with wb.record() as run:
        shift.options(on=accelerator)(y)
    assert (y.read() == 6).all()
    assert any(w.model.endswith("+block=96") for each in run._trace.recipes for w in each.works)


def test_the_usual_blocks_are_tried_if_none_are_given(accelerator, monkeypatch):
    @wb.codelet
    def double(y: wb.RW):
        for i, j in wb.parallel(y.shape):
            y[i, j] *= 2

    monkeypatch.setitem(tuning._USUAL_BLOCKS, 2, [(32, 2)])
    assert double.tune(np.ones((64, 64))).best == {"block": (32, 2)}


@pytest.mark.gpu
def test_the_blocks_of_a_numba_cuda_kernel():
    cuda = pytest.importorskip("numba.cuda")

    @wb.codelet(target="numba-cuda")
    def double(y: wb.RW):
        i = cuda.grid(1)
        if i < y.size:
            y[i] *= 2

    with wb.Runtime(devices=["cuda"]):
        y = np.ones(10**5)
        assert double.tune(y, block=[32, 128, 4096]).best["block"] < 4096
        assert double.tune(y).best
        double(y)
        assert (y == 2).all()


def test_a_search_compiles_each_set_of_macros_once_and_soon_drops_slow_ones(opencl, monkeypatch):
    read, runs, define, time = [], [], CVariant.__init__, trials.Inputs.time
    add = make("opencl")

    def timing(self, trial, executor):
        runs.append(str(trial.setting))
        time(self, trial, executor)
        return 1.0 if "WAY=1" in runs[-1] else 10.0

    monkeypatch.setattr(CVariant, "__init__", lambda *args: read.append(1) or define(*args))
    monkeypatch.setattr(trials.Inputs, "time", timing)
    tune(add, block=[16, 32], defines={"WAY": [1, 0]})
    assert len(read) == 2
    assert runs.count("block=16 WAY=0") == runs.count("block=32 WAY=0") == 1


def test_ctrl_c_stops_it_and_keeps_nothing(opencl, monkeypatch):
    said = []

    class Meter(meters.Meter):
        def show(self, words, share):
            said.append(words)
            if share:
                os.kill(os.getpid(), signal.SIGINT)

        def close(self, words):
            said.append(words)

    monkeypatch.setattr(tuning, "open_meter", Meter)
    with pytest.raises(KeyboardInterrupt):
        tune(add := make("opencl"), defines={"WAY": [1, 0]})
    assert said[-2].startswith("Tuning add: 1 of 2 done") and said[-1] == "Stopped tuning add."
    assert mark(add) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"block": []}, "no values to try"),
        ({"block": [0]}, "list of blocks"),
        ({"defines": ["WAY"]}, "defines= is like"),
        ({"defines": {"WAIT": [1]}}, "uses a macro of that name"),
        ({"block": [32], "on": "cpu"}, "nothing to tune on 'cpu'"),
        ({"block": [32], "rtol": -1}, "tolerance"),
    ],
)
def test_a_mistake_in_the_call_is_named(opencl, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tune(make("opencl"), **settings)


def test_a_codelet_with_nothing_to_tune_says_so(opencl):
    with pytest.raises(ValueError, match="has nothing to tune"):
        wb.codelet("def f(y: wb.RW): pass", target="python").tune(np.ones(4))


def test_the_first_version_of_the_file_is_read_and_added_to():
    (store := TuningStore()).path.parent.mkdir()
    shutil.copy(Path(__file__).with_name("tunings-version-1.json"), store.path)
    old = Tuned("GPU", "0123", "f4[2]", (64, 64), Setting((16, "TILE"), (("TILE", "8"),)))
    store.save(new := old._replace(lengths=(1, 2)))
    TuningStore._latest = None
    assert store.load().entries == (old, new)


def test_writers_at_once_lose_nothing():
    entries = [Tuned("GPU", "0123", "", (length,)) for length in range(24)]
    with ThreadPoolExecutor(4) as pool:  # Each opens the lock anew, as a process does.
        list(pool.map(lambda entry: TuningStore().save(entry), entries))
    assert len(json.loads(TuningStore().path.read_text())["tunings"]) == len(entries)


@pytest.mark.parametrize("damage", ["{", '"block":[null]', '"lengths":["a"]', '"defines":{"A":1}'])
def test_a_damaged_file_is_set_aside(damage):
    (store := TuningStore()).path.parent.mkdir()
    text = json.dumps(json.loads(Path(__file__).with_name("tunings-version-1.json").read_text()))
    store.path.write_text(text.replace("}]}", f",{damage}}}]}}"))
    with pytest.warns(RuntimeWarning, match="tuned settings .* are damaged"):
        assert not store.load().entries
    assert not store.path.exists()


def test_a_newer_file_is_left_alone_and_the_setting_lasts_for_this_process():
    (store := TuningStore()).path.parent.mkdir()
    store.path.write_text(newer := '{"format": "codelet-workbench-tunings", "version": 2}')
    with pytest.warns(RuntimeWarning, match="will end with this process"):
        store.save(entry := Tuned("GPU", "0123", "", ()))
    with pytest.warns(RuntimeWarning, match="newer release"):
        assert TuningStore().load().entries == (entry,)
    assert store.path.read_text() == newer
