import errno
import gzip
import os
import threading

import pytest

import workbench as wb

from .exported import saved, small_run

RECORDS = b"Name: a\nJobId: 1\nWorkerId: 0\nStartTime: 1\nEndTime: 251\n"
EXPORTS = ["json", "dot", "gv", "csv", "html"]


@pytest.mark.parametrize("name", ["run", "run.wbrun", "tasks.rec", "run.gz", "run.csv"])
def test_the_content_and_not_the_name_says_what_a_file_is(name, tmp_path):
    ours = saved(small_run(), tmp_path / "ours.wbrun").read_bytes()
    for content, makespan in ((ours, 7), (RECORDS, 0.25)):
        for pack in (bytes, gzip.compress):
            (tmp_path / name).write_bytes(pack(content))
            assert wb.load(tmp_path / name).makespan == pytest.approx(makespan)


def test_a_folder_stands_for_its_tasks_rec(tmp_path):
    with pytest.raises(wb.RunFileError, match=r"folder with no tasks\.rec"):
        wb.load(tmp_path)
    (tmp_path / "tasks.rec").write_bytes(RECORDS)
    assert wb.load(tmp_path).makespan == pytest.approx(0.25)


def test_a_trace_can_come_through_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[RECORDS], daemon=True).start()
    assert wb.load(tmp_path / "pipe").makespan == pytest.approx(0.25)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no file .*absent\.rec"):
        wb.load(tmp_path / "absent.rec")


def test_a_bad_archive_inside_gzip_is_refused_by_its_own_name(tmp_path):
    ours, path = saved(small_run(), tmp_path / "run.wbrun").read_bytes(), tmp_path / "bad.gz"
    for content, cause in (
        (gzip.compress(ours[:999]), "damaged"),
        (gzip.compress(ours)[:-20], "cut short"),
        (gzip.compress(b"PK" + bytes(10**7)), "20 times"),
    ):
        path.write_bytes(content)
        with pytest.raises(wb.RunFileError, match=rf"bad\.gz .*{cause}"):
            wb.load(path)


@pytest.mark.parametrize("suffix", EXPORTS)
def test_an_export_says_that_it_cannot_be_read_back(suffix, tmp_path):
    path = saved(small_run(), tmp_path / f"run.{suffix}").rename(tmp_path / "tasks.rec")
    with pytest.raises(wb.RunFileError, match="exported to but not read from"):
        wb.load(path)


def test_the_suffix_may_be_in_capitals_and_may_ask_for_gzip(tmp_path):
    plain = saved(small_run(), tmp_path / "RUN.REC").read_bytes()
    assert b"JobId: " in plain
    assert gzip.decompress(saved(small_run(), tmp_path / "RUN.REC.GZ").read_bytes()) == plain


def test_a_name_that_cannot_be_written_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"\.wbrun.*\.rec.*\.json.*\.dot.*\.csv.*\.html"):
        small_run().save(tmp_path / "run.png")
    (tmp_path / "taken.csv").mkdir()
    with pytest.raises(IsADirectoryError, match="is a folder"):
        small_run().save(tmp_path / "taken.csv")
    assert [path.name for path in tmp_path.rglob("*")] == ["taken.csv"]


@pytest.mark.parametrize("suffix", EXPORTS)
def test_a_full_disk_leaves_the_old_file_and_names_it(suffix, tmp_path):
    resource = pytest.importorskip("resource")
    path = saved(small_run(), tmp_path / f"run.{suffix}")
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            small_run(predicted=True).save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)
