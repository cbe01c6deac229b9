import fcntl
import json
import subprocess
import sys
from pathlib import Path

import pytest

from workbench.execution import shared_file
from workbench.execution.model_store import ModelStore
from workbench.models.models import Models, Work

SAMPLE = Path(__file__).with_name("models-version-1.json").read_text()
WORK = Work("abc", "float64[100]", 800)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_MODELS_DIR", str(tmp_path))
    return ModelStore()


def data_of(models):
    return models.merged_into(models._stored).to_data()


def teach(models, work=WORK, samples=(9.0, 0.5, 0.5)):
    for seconds in samples:
        models.record_duration("gpu", work, seconds)
    return models


def footprints(store):
    durations = json.loads(store.path.read_text())["durations"]
    return {(e["variant"], f["footprint"]): f for e in durations for f in e["footprints"]}


def test_what_is_saved_is_loaded_except_variants_of_this_process_only(store):
    local = WORK._replace(variant="~abc")
    models = teach(teach(store.load()), local)
    models.record_transfer("a", "b", 10**6, 0.25)
    store.save(models)
    # As if another process had written it, so that it is parsed.
    store.path.write_text(store.path.read_text() + "\n")
    loaded = ModelStore().load()
    assert loaded.duration("gpu", WORK) == 0.5
    assert loaded.trials([("gpu", WORK), ("gpu", local)]) == [1]
    assert loaded.transfer("a", "b", 10**6) == pytest.approx(0.25)
    assert "~" not in store.path.read_text()


def test_the_default_folder_is_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("WORKBENCH_MODELS_DIR", raising=False)
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "new"))
    ModelStore().save(teach(Models()))
    assert json.loads((tmp_path / "new/models/models.json").read_text())["version"] == 1


def test_a_file_of_version_1_opens(store):
    store.path.write_text(SAMPLE)
    models = store.load()

    def duration(device, variant, elements):
        return models.duration(device, Work(variant, f"float64[{elements}]", 8 * elements))

    assert duration("cpu Example", "5be1c0de", 8192) == 0.008
    assert duration("cpu Example", "5be1c0de", 4096) == pytest.approx(0.004)
    assert duration("cuda Example", "0ddba11", 1024) == 2
    assert models.transfer("cpu Example", "cuda Example", 10**7) == pytest.approx(1e-5 + 1e-3)
    assert data_of(models) == json.loads(SAMPLE)


def test_runtimes_that_load_the_same_file_do_not_share_what_they_learn(store):
    store.save(teach(Models()))
    first, second = store.load(), store.load()
    teach(first, samples=[2.0] * 8)
    assert (first.duration("gpu", WORK), second.duration("gpu", WORK)) == (2.0, 0.5)
    assert store.load().duration("gpu", WORK) == 0.5


def test_nothing_is_written_when_nothing_is_new(store, tmp_path):
    models = teach(store.load(), WORK._replace(variant="~abc"))
    store.save(models)
    assert not list(tmp_path.iterdir())
    store.save(teach(models, samples=[0.5] * 9))
    before = store.path.read_bytes()
    for same in (models, store.load()):
        store.save(teach(same, samples=[0.51] * 20))
    assert store.path.read_bytes() == before
    store.save(teach(models, samples=[2.0] * 4))
    assert store.load().duration("gpu", WORK) == 2.0


def test_samples_of_one_footprint_and_one_link_are_merged_once_each(store):
    first, second = store.load(), store.load()
    for models, samples in ((first, [9, 1, 2]), (second, [8, 3]), (first, [4]), (second, [5])):
        models.record_transfer("a", "b", 100, samples[-1])
        store.save(teach(models, samples=samples))
    (record,) = footprints(store).values()
    assert (record["bound"], record["samples"]) == (8, [1, 2, 3, 4, 5])
    (link,) = json.loads(store.path.read_text())["links"]
    assert link["transfers"] == [[100, 2], [100, 3], [100, 4], [100, 5]]


def test_processes_that_save_at_once_lose_nothing(store):
    source = """if True:
        import sys
        from workbench.models.models import Work
        from workbench.execution.model_store import ModelStore
        store = ModelStore()
        models = store.load()
        print(flush=True)
        sys.stdin.read()
        for i in range(30):
            for _ in range(3):
                models.record_duration("gpu", Work(f"{i}", sys.argv[1], 8), i + 1)
            while models.has_news():
                store.save(models)
    """
    children = [
        subprocess.Popen(
            [sys.executable, "-W", "error::RuntimeWarning", "-c", source, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        for name in "abc"
    ]
    for child in children:
        with child.stdout:
            child.stdout.readline()
    for child in children:
        child.stdin.close()
    # A reader that saw half a file would warn.
    while any(child.poll() is None for child in children):
        store.load()
    assert [child.returncode for child in children] == [0, 0, 0]
    found = {key: record["samples"] for key, record in footprints(store).items()}
    assert found == {(f"{i}", name): [i + 1] * 2 for i in range(30) for name in "abc"}


def test_a_lock_that_is_never_released_only_postpones_saving(store, monkeypatch):
    monkeypatch.setattr(shared_file, "_LOCK_WAIT_SECONDS", 0.02)
    models = teach(Models())
    with store.path.with_name("models.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        store.save(models)
        assert store.load().duration("gpu", WORK) is None
    store.save(models)
    assert store.load().duration("gpu", WORK) == 0.5


DAMAGED = {
    "empty": "",
    "truncated": SAMPLE[:400],
    "not text": "\udcff\udcfe\0",
    "a list": "[]",
    "nested": "[" * 100_000,
    "another format": SAMPLE.replace("codelet-workbench-models", "other"),
    "version 0": SAMPLE.replace('"version": 1', '"version": 0'),
    "version as text": SAMPLE.replace('"version": 1', '"version": "2"'),
    "missing": SAMPLE.replace('"links"', '"lynx"'),
    "short pair": SAMPLE.replace("[1000, 1.01e-05]", "[1000]"),
    "negative size": SAMPLE.replace("65536", "-1"),
    "vast size": SAMPLE.replace("65536", "9" * 400),
    "negative retries": SAMPLE.replace('"retries": 2', '"retries": -2'),
    **{
        f"sample {text}": SAMPLE.replace("2.5", text)
        for text in ("NaN", "Infinity", "-1", "0", "1e300", "null", "true", '"1"', "[1]")
    },
}


@pytest.mark.parametrize("text", DAMAGED.values(), ids=DAMAGED)
@pytest.mark.parametrize("found_by", ["load", "save"])
def test_a_damaged_file_is_set_aside_with_one_warning(store, tmp_path, text, found_by):
    content = text.encode(errors="surrogateescape")
    store.path.write_bytes(content)
    with pytest.warns(RuntimeWarning, match="damaged: .+ measured again") as caught:
        store.save(teach(store.load() if found_by == "load" else Models()))
    (aside,) = tmp_path.glob("*damaged*")
    (warning,) = caught
    assert aside.read_bytes() == content
    assert aside.name in str(warning.message)
    assert data_of(store.load()) == data_of(teach(Models()))


def test_a_file_of_a_newer_version_is_left_alone(store, tmp_path):
    newer = '{"format": "codelet-workbench-models", "version": 2, "durations": "otherwise"}'
    store.path.write_text(newer)
    with pytest.warns(RuntimeWarning, match="version 2.*WORKBENCH_MODELS_DIR"):
        models = store.load()
    store.save(teach(models))
    assert store.path.read_text() == newer
    assert not list(tmp_path.glob("*damaged*"))


def test_a_folder_that_cannot_be_made_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_MODELS_DIR", str(tmp_path / "file" / "models"))
    store = ModelStore()
    models = teach(store.load())
    store.save(models)
    assert models.duration("gpu", WORK) == 0.5


def test_a_write_that_fails_half_way_keeps_the_old_file_and_is_tried_again(store, tmp_path, script):
    store.save(teach(Models()))
    result = script("""
        import resource
        from workbench.models.models import Work
        from workbench.execution.model_store import ModelStore
        store = ModelStore()
        models, before = store.load(), store.path.read_bytes()
        for _ in range(3):
            models.record_duration("gpu", Work("new", "", 8), 1.0)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        store.save(models)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert store.path.read_bytes() == before
        store.save(models)
    """)
    assert result.returncode == 0, result.stderr
    assert [record["samples"] for record in footprints(store).values()] == [[0.5, 0.5], [1, 1]]
    assert not list(tmp_path.glob(".models*"))


def test_the_file_stays_small_by_forgetting_what_was_used_least_recently(store):
    store.save(teach(teach(Models()), WORK._replace(variant="unused")))
    for batch in range(6):
        models = store.load()
        for variant in range(10):
            for size in range(100):
                work = Work(f"{batch}-{variant}", f"uint8[{size}]", size)
                teach(models, work, [0.001234567] * 9)
        models.duration("gpu", WORK)
        store.save(models)
        assert store.path.stat().st_size < 2**18
    models = store.load()
    assert models.duration("gpu", WORK) == 0.5
    assert models.duration("gpu", work) == pytest.approx(0.001234567, rel=1e-3)
    assert models.duration("gpu", WORK._replace(variant="unused")) is None
