import gzip
import os
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.formats.recfiles import assert_same, figures, load, record, task
from workbench.runs.formats.starpu import reader as tasks_rec_reader
from workbench.runs.formats.starpu import recutils, recutils_text

# Its record is lines 1 to 6, so the next begins at line 8.
FIRST = task(1)
BUFFER = {"Handles": "a b", "Modes": "R W", "Sizes": "4 4"}

MISTAKES = {
    "is empty": "# Nothing\n\n",
    "line 1: 'hello' is not `Field: value`": "hello",
    "line 8: '[+] more' is not": FIRST + "+ more\n\n",
    "line 8: this is binary": FIRST + "\0\1",
    "line 1: this is binary.*UTF-8": FIRST.encode("utf-16"),
    "line 3: the record has no JobId": "%rec: Book\n\nName: Emma\nAuthor: Austen\n",
    "line 1: .*seems to be a sched.rec": "SubmitOrder: 1\nPriority: 2\n\nPrefetch: 1\n",
    "line 2: .*'0_1' .*several MPI ranks": task(1, JobId="0_1"),
    "line 8: the JobId 1 is a duplicate .* line 1": FIRST + FIRST,
    "line 8: the record has a second JobId.*blank line": FIRST[:-1] + task(2),
    "line 8: .*cycle: the tasks 2 → 2 ": FIRST + task(2, DependsOn=2),
    "line 8: .*cycle: the tasks 3 → 2 → 3 .*lines 16, 8": (
        FIRST + task(2, DependsOn="1 3") + task(3, DependsOn=2)
    ),
    "line 12: StartTime has '2,5'": FIRST + task(2, StartTime="2,5"),
    "line 13: EndTime has 'nan'": FIRST + task(2, EndTime="nan"),
    "line 8: the task ends at 1.0 ms, before": FIRST + task(2, EndTime=1),
    "line 9: JobId has '9223372036854775808'": FIRST + task(2, JobId=2**63),
    "line 14: DependsOn has '1_0'": FIRST + task(2, DependsOn="1 1 1_0 1"),
    "line 15: Modes has 'Q'. It takes R, W": FIRST + task(2, **BUFFER | {"Modes": "R Q"}),
    "line 16: Sizes has '-4'": FIRST + task(2, **BUFFER | {"Sizes": "4 -4"}),
    "line 8: .*2 in Handles but 1 in Sizes": FIRST + task(2, **BUFFER | {"Sizes": 4}),
    "line 8: this WontUse has no Handles": FIRST + record(Control="WontUse", JobId=2),
    "line 8: .*no EndTime.*cut short": FIRST + task(2, EndTime=None)[:-1],
    "line 8: .*before it starts.*cut short": FIRST + task(200)[:-3],
    "gzip file that is cut short": gzip.compress(FIRST.encode())[:-5],
    "gzip file that is .*damaged": gzip.compress(FIRST.encode())[:-8] + bytes(8),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, message):
    with pytest.raises(wb.RunFileError, match=message):
        load(tmp_path, MISTAKES[message])


def test_line_numbers_count_comments_and_folded_lines_in_every_block(tmp_path, monkeypatch):
    monkeypatch.setattr(recutils_text, "_BLOCK", 100)
    text = "".join(f"# A\n{task(job, Name='a' + chr(10) + '+ b')}\n" for job in range(20))
    with pytest.raises(wb.RunFileError, match=f"line {text.count(chr(10)) + 7}: Tag has 'z'"):
        load(tmp_path, (text + task(99, Tag="z")).replace("\n", "\r\n"))


def test_a_cut_anywhere_inside_a_record_is_noticed(starpu_data, tmp_path):
    text = (starpu_data / "cases" / "many-buffers" / "tasks.rec").read_text()
    first, second = (found.end() for found in list(re.finditer("\n\n", text))[:2])
    for cut in range(first + 1, second - 2):
        with pytest.raises(wb.RunFileError, match=r"line \d+: .*cut short"):
            load(tmp_path, text[:cut])


def test_a_cut_in_a_number_is_noticed_in_the_oldest_traces_too(tmp_path):
    text = "".join(task(job, EndTime=job + 0.25, Footprint=0) for job in range(12))
    with pytest.raises(wb.RunFileError, match=r"no Footprint.*cut short"):
        load(tmp_path, text[: text.rindex("5\n")])


def test_a_huge_file_is_refused_unread(tmp_path):
    path = tmp_path / "tasks.rec"
    path.write_text(FIRST)
    os.truncate(path, 2**31 + 2**20)
    with pytest.raises(wb.RunFileError, match="limit of 2 GiB"):
        wb.load(path)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("unpacks to more than the limit", lambda: gzip.compress(b"\n" * 2**20) * 4096),
        ("line 8: .*limit of 32 MiB", lambda: FIRST + "Name: " + "x" * 2**25),
        ("line 8: .*1,000,000 lines", lambda: FIRST + "A:\n" * 2**21),
        (
            "32,768 workers, more than the limit",
            lambda: "".join(record(JobId=n, WorkerId=n) for n in range(2**15)),
        ),
        (
            "1,025 memory nodes, more than the limit",
            lambda: "".join(task(n, WorkerId=n, MemoryNode=n) for n in range(1025)),
        ),
    ],
)
def test_sizes_past_a_limit_are_refused(tmp_path, message, make):
    with pytest.raises(wb.RunFileError, match=message):
        load(tmp_path, make())


def test_the_limit_on_size_holds_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(recutils_text, "LARGEST_FILE", 1024)
    with pytest.raises(wb.RunFileError, match="unpacks to more than the limit of 1 KiB"):
        load(tmp_path, gzip.compress("".join(map(task, range(20))).encode()))


def test_too_many_records_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(recutils, "MOST_RECORDS", 2)
    load(tmp_path, task(1), task(2))
    with pytest.raises(wb.RunFileError, match="limit of 2 records"):
        load(tmp_path, task(1), task(2), task(3))


def words(word, **sizes):
    return st.lists(word, **sizes).map(lambda found: " ".join(map(str, found)))


SMALL = st.integers(0, 6)
NUMBER = SMALL | st.sampled_from([-1, 2**31, 2**63 - 1])
TIME = st.integers(0, 10**7).map(lambda microseconds: microseconds / 1000)
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\\"), max_size=5)
ODD = st.sampled_from(["", "-", "nan", "1e999", "9" * 5000, '"\\ud800"', "\\", "\n+", "\n", "é"])
FIELDS = {
    **dict.fromkeys(["SubmitOrder", "Priority", "WorkerId", "MemoryNode"], NUMBER),
    **dict.fromkeys(["Name", "Model", "Parameters", "ExactTag"], TEXT),
    **dict.fromkeys(["Tag", "Footprint", "GFlop"], SMALL),
    "DependsOn": words(NUMBER, max_size=2),
    "Iteration": words(NUMBER, max_size=2),
    "SubmitTime": TIME,
    "StartTime": TIME,
    "EndTime": TIME.map(lambda time: time + 10**4),
    "Control": st.sampled_from(["WontUse", "Other"]),
    "Quoted": st.just("Name"),
}
PAIR = {"min_size": 2, "max_size": 2}
BUFFERS = {
    "Handles": words(SMALL, **PAIR),
    "Modes": words(st.sampled_from(["R", "W", "RWC", "S", "X-mpi"]), **PAIR),
    "Sizes": words(st.sampled_from([0, 8, 2**48]), **PAIR),
}
RECORDS = st.dictionaries(
    NUMBER.map(abs), st.fixed_dictionaries(BUFFERS, optional=FIELDS), min_size=1, max_size=6
).map(lambda found: [record(JobId=job, **fields) for job, fields in found.items()])
FUZZ = settings(
    derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)


@FUZZ
@given(records=RECORDS)
def test_any_records_give_one_sound_run_in_any_order_or_form_a_cycle(tmp_path, records):
    try:
        run = load(tmp_path, *records)
    except wb.RunFileError as error:
        assert "cycle" in str(error)
        return
    assert_same(load(tmp_path, *records[::-1])._trace, run._trace)
    run.save(tmp_path / "again.rec")
    assert figures(load(tmp_path, (tmp_path / "again.rec").read_bytes())) == figures(run)


@FUZZ
@given(records=RECORDS, data=st.data())
def test_damaged_records_give_a_sound_run_or_a_message(tmp_path, records, data):
    text = bytearray("".join(records).encode())
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text)))
        text[at : at + data.draw(SMALL)] = data.draw(st.binary(max_size=3) | ODD.map(str.encode))
    try:
        load(tmp_path, bytes(text)).save(tmp_path / "again.rec")
    except wb.RunFileError as error:
        assert "tasks.rec" in str(error)


@FUZZ
@given(start=st.sampled_from([b"", b"\x1f\x8b\x08", b"Name:", b"#", b"%"]), rest=st.binary())
def test_any_bytes_get_a_message(tmp_path, start, rest):
    (tmp_path / "noise").write_bytes(start + rest)
    with pytest.raises(wb.RunFileError):
        tasks_rec_reader.read(tmp_path / "noise")
