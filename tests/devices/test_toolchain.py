import ctypes
import sys

import pytest

import workbench as wb
from workbench.devices import toolchain

pytest.importorskip("ziglang")

SOURCE = '#include <stdint.h>\n#include "own.h"\nint32_t answer(void) { return ANSWER; }'


def library(answer):
    options = ["-x", "c", "-c", "-fPIC", *toolchain.standard_headers("c")]
    return toolchain.link([toolchain.clang(SOURCE, options, {"own.h": f"#define ANSWER {answer}"})])


def test_a_changed_header_or_a_damaged_file_is_compiled_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path))
    made = library(1)
    written = made.stat().st_mtime_ns
    assert library(1).stat().st_mtime_ns == written
    made.write_bytes(made.read_bytes()[:100])
    assert [ctypes.CDLL(library(answer)).answer() for answer in (1, 2)] == [1, 2]


def test_a_cache_that_cannot_be_written_does_not_stop_it(monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", "/dev/null/cache")
    assert ctypes.CDLL(library(3)).answer() == 3


def test_errors_name_the_line_or_the_missing_extra(monkeypatch):
    with pytest.raises(toolchain.ToolError, match=r"source:2:\d+: error"):
        toolchain.clang("\nnonsense", ["-x", "c", "-c"])
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(wb.CompileError, match=r"codelet-workbench\[compiler\]"):
        toolchain.clang("", ["-x", "c", "-c"])
