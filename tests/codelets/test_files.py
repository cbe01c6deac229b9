"""C sources from files, with headers and build options."""

import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        return path

    return write


def kernel(target, parameters, body, name="k"):
    head, space = ("__global__", "") if target == "cuda" else ("__kernel", "__global ")
    return f"{head} void {name}({space}{parameters}) {{\n{body}\n}}\n"


def result_of(codelet, dtype="f8", *scalars):
    y = np.zeros(1, dtype)
    codelet.options(threads=1, block=1)(y, *scalars)
    return y[0]


def test_headers_are_found_beside_their_file_and_in_include_folders(accelerator, write):
    write("src/near.h", '#pragma once\n#include "far.h"\ntypedef struct { real v; } Box;')
    write("my headers/far.h", '#ifndef FAR\n#define FAR\n#include "sub/deep.h"\n#endif')
    write("my headers/sub/deep.h", '#pragma once\n#include "../far.h"\ntypedef float real;')
    head = '#if 0\n#include "near.h"\n#include "absent.h"\n#endif\n// #include "k.c"\n'
    head += '#include "near.h"\n#include "near.h" /* once\n more */\n#include <far.h>\n'
    path = write("src/k.c", head + kernel(accelerator, "Box* y, real a", "y[0].v = a;"))
    k = wb.codelet(path, target=accelerator, include=[path.parents[1] / "my headers"])
    assert result_of(k, [("v", "f4")], 2.5)["v"] == 2.5


def test_even_a_header_that_a_macro_names_is_bound_when_the_variant_is_defined(accelerator, write):
    head = '#define HEADER "value.h"\n#include HEADER\n'
    path = write("k.c", head + kernel(accelerator, "double* y", "y[0] = VALUE;"))
    codelets = []
    for value in (1, 2):
        write("value.h", f"#define VALUE {value}")
        codelets.append(wb.codelet(path, target=accelerator, check=False))
    assert [result_of(k) for k in codelets] == [1, 2]
    assert codelets[0]._caller.variants[0].key != codelets[1]._caller.variants[0].key


@pytest.mark.parametrize(
    ("options", "dtype", "value"),
    [
        ("-DBITS=64 -D VALUE=3", "f8", 3),
        (["-DBITS", "-DVALUE=BITS + 1", "-DOTHER=unsigned short"], "u2", 2),
        ("-DBITS=64 -DVALUE=4 -DOTHER=int -UOTHER", "f8", 4),
    ],
)
def test_the_parser_follows_definitions_in_build_options(accelerator, options, dtype, value):
    head = "#if BITS == 64 && !defined(OTHER)\ntypedef double T;\n#elif defined OTHER || NEVER\n"
    source = head + "typedef OTHER T;\n#else\ntypedef float T;\n#endif\n"
    source += kernel(accelerator, "T* y", "y[0] = VALUE;")
    k = wb.codelet(source, target=accelerator, build_options=options)
    assert result_of(k, dtype) == value
    with pytest.raises(TypeError, match="is int8"):
        result_of(k, "i1")


def test_other_build_options_reach_the_compiler(accelerator):
    body = "#ifdef __FAST_RELAXED_MATH__\ny[0] = 1;\n#else\ny[0] = __cplusplus;\n#endif"
    option, value = (
        ("--std=c++20", 202002) if accelerator == "cuda" else ("-cl-fast-relaxed-math", 1)
    )
    source = kernel(accelerator, "double* y", body)
    assert result_of(wb.codelet(source, target=accelerator, build_options=option)) == value
    with pytest.raises(wb.CompileError, match="no-such-option"):
        wb.codelet(source, target=accelerator, build_options="--no-such-option")


def test_errors_name_the_real_file_and_line(accelerator, write):
    header = write("h.h", "\n\n#define FINE 1\n")
    path = write("k.c", '#include "h.h"\n' + kernel(accelerator, "double* y", "y[0] = oops;"))
    with pytest.raises(wb.CompileError, match=re.escape(f"{path}, line 3:\n    y[0] = oops;")):
        wb.codelet(path, target=accelerator, build_options="-DA -DB")
    header.write_text("\ntypedef wrong real;\n")
    with pytest.raises(wb.CompileError, match=re.escape(f"{header}, line 2:\n    typedef wrong")):
        wb.codelet(path, target=accelerator)
    header.unlink()
    with pytest.raises(wb.CompileError, match=r"(?s)k\.c, line 1.*h\.h was not found.*include="):
        wb.codelet(path, target=accelerator)


def test_a_kernel_in_a_header_is_used_only_by_name(accelerator, write):
    write("library.h", kernel(accelerator, "double* y", "y[0] = 1;", name="theirs"))
    path = write("k.c", '#include "library.h"\n' + kernel(accelerator, "double* y", "y[0] = 2;"))
    assert result_of(wb.codelet(path, target=accelerator)) == 2
    assert result_of(wb.codelet(path, target=accelerator, name="theirs")) == 1


@pytest.mark.parametrize(
    ("given", "settings", "error", "words"),
    [
        (Path("absent.cu"), {}, FileNotFoundError, "no source file .*absent.cu.*starts from"),
        ("k.cu", {}, TypeError, r"Path\('k.cu'\)"),
        ("", {"include": "absent"}, FileNotFoundError, "include folder .*absent"),
        ("", {"build_options": "-D"}, ValueError, "needs a value"),
        ('#include "t.h"\n__global__ void k(T a) {}', {}, wb.CompileError, "t.h was not found"),
        ("k\0e\0r\0", {}, wb.CompileError, "UTF-8"),
        (Path("k.py"), {"target": "numba"}, TypeError, "for cuda, opencl"),
    ],
)
def test_mistakes_name_their_remedy(given, settings, error, words):
    with pytest.raises(error, match=words):
        wb.codelet(given, **{"target": "cuda", **settings})
